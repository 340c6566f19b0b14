// Time per phase, of the leading plans and the plain one.

const PHASES = [["forward", "blue"], ["backward", "orange"], ["optimizer", "green"]];
const SHOWN_LEADERS = 6;

function drawPhases(group) {
  if (!group.timed.length) return null;
  const plain = group.plain && timingOf(group.plain);
  const shown = [...new Set(present([group.timed.slice(0, SHOWN_LEADERS), plain]))];
  const timeOf = (trial, phase) => trial[`${phase}_ms`] ?? 0;
  const longest = most(shown.map((trial) => sum(PHASES.map(([phase]) => timeOf(trial, phase)))));
  const title = heading("Time per phase");
  if (!(longest > 0)) return [title, note("This run did not record it.")];

  function row(trial) {
    const parts = PHASES.map(([phase]) => `${phase} ${formatMs(trial[`${phase}_ms`])}`);
    const waits = [["swap_wait_ms", "swaps"], ["communication_ms", "communication"]]
      .filter(([column]) => trial[column] > 0)
      .map(([column, what]) => ` · waits ${formatMs(trial[column])} for ${what}`);
    return [
      html("div", { class: "name" },
        trial === group.best && html("b", {}, "Best: "), trial === plain && html("b", {}, "Plain: "),
        trial.name, html("small", {}, ` #${trial.id}`, trial.description && ` · ${trial.description}`, waits)),
      html("div", { class: "bar", role: "img", "aria-label": parts.join(", ") },
        PHASES.map(([phase, name], i) => html("i", {
          title: parts[i],
          style: `width:${(100 * timeOf(trial, phase)) / longest}%;background:${colour(name)}`,
        }))),
      html("div", { class: "number" }, formatMs(trial.step_ms)),
    ];
  }

  return [
    title,
    note("Medians, so they need not add up to the step. Recomputation counts as backward."),
    html("div", { class: "bars" }, shown.map(row)),
    legend(PHASES),
  ];
}
