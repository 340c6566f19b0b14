// Draws the sections for the group that the address names, and the charts again at a new width.

const SECTIONS = {
  answer: drawAnswer, choices: drawChoices, front: drawFront, phases: drawPhases, ranks: drawRanks,
  memory: drawMemory, knobs: drawKnobs, flow: drawFlow, trials: drawTrials, about: drawAbout,
};
const NEED_NO_TRIALS = ["answer", "about"];
const CHARTS = ["front", "memory", "flow"];

const shownGroup = () =>
  groups[Number.parseInt(location.hash.slice(1), 10)] ?? groups.find((group) => group.best) ?? groups[0];

function drawSections(names) {
  const group = shownGroup();
  for (const name of group ? names : NEED_NO_TRIALS) {
    let content;
    try {
      content = SECTIONS[name](group);
    } catch (error) { // Plans may come from any runner, and an odd one must not cost the whole page.
      content = html("p", { class: "warning fault" }, `The section "${name}" cannot be drawn: ${error}`);
    }
    document.getElementById(name).replaceChildren(...present([content]));
  }
}

function drawPage() {
  const group = shownGroup();
  if (group) {
    group.plain = findPlain(group);
    document.title = `${group.workload} · steptune report`;
    document.getElementById("subject").textContent = present([
      group.workload, group.trials.length > 0 && `batch ${(group.best ?? group.trials[0]).batch}`,
      `budget ${formatBytes(group.budget_bytes)}`, settings.runner, count(group.trials.length, "trial"),
    ]).join(" · ");
  }
  drawSections(Object.keys(SECTIONS));
}

drawPage();
addEventListener("hashchange", drawPage);
new ResizeObserver(([{ target }]) => {
  const drawn = document.querySelector(".chart svg");
  if (drawn && Number(drawn.getAttribute("width")) !== target.clientWidth) drawSections(CHARTS);
}).observe(document.querySelector("main"));
