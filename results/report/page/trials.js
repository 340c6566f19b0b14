// The table of all trials. Sorting and filtering work on the data, and only one page of rows is
// in the document, so it stays quick however many there are.

const PAGE_ROWS = 25;
const STATUS_ORDER = ["ok", ...FAILURES, "over_budget", "skipped", "duplicate"];

const statusWord = (trial) =>
  trial.best ? "best" : trial.tied ? "tied" : trial.excluded ? "excluded" : spaced(trial.status);
const statusOf = (trial) => html("span", { class: hasFailed(trial) && "failed" }, statusWord(trial));
const statusRank = (trial) => (trial.best ? -1 : STATUS_ORDER.indexOf(trial.status));
const reasonOf = (trial) =>
  trial.message || (known(trial.duplicate_of) ? `the same program as trial ${trial.duplicate_of}` : "");

function tableColumns() {
  const figure = (title, name, format) =>
    ({ title, style: "number", key: (trial) => trial[name], cell: (trial) => format(trial[name]) });
  return present([
    figure("Trial", "id", String),
    trialsByWorkload.size > 1 &&
      { title: "Workload", key: (trial) => trial.workload, cell: (trial) => trial.workload },
    groups.length > 1 && figure("Budget", "budget_bytes", formatBytes),
    { title: "Plan", style: "wide", key: (trial) => trial.name,
      cell: (trial) => [trial.name, html("small", {}, present([trial.description, reasonOf(trial)]).join("; "))] },
    { title: "Status", style: "word", key: statusRank, cell: statusOf },
    figure("Step", "step_ms", formatMs),
    figure("Forward", "forward_ms", formatMs),
    figure("Backward", "backward_ms", formatMs),
    figure("Optimizer", "optimizer_ms", formatMs),
    trials.some((trial) => known(trial.tflops_per_second)) &&
      figure("Arithmetic", "tflops_per_second", formatRate),
    trials.some((trial) => known(trial.share_of_peak)) && figure("Of peak", "share_of_peak", formatShare),
    figure("Planned", "planned_peak_bytes", formatBytes),
    figure("Measured", "measured_peak_bytes", formatBytes),
  ]);
}

// What was not measured comes last in both directions.
const byKey = (key, direction) => (left, right) => {
  const a = key(left) ?? null, b = key(right) ?? null;
  return (a === null) - (b === null) || direction * ((a > b) - (a < b));
};

function drawTrials(group) {
  const columns = tableColumns(), own = new Set(group.trials), body = html("tbody");
  const byTime = byKey((trial) => trial.step_ms && comparable(trial), 1);
  const rows = [...trials].sort((a, b) => own.has(b) - own.has(a) || statusRank(a) - statusRank(b) || byTime(a, b));
  const position = html("span", { class: "note", role: "status" });
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the trials",
    input: () => show(0) });
  const back = html("button", { click: () => show(first - PAGE_ROWS) }, "Previous");
  const next = html("button", { click: () => show(first + PAGE_ROWS) }, "Next");
  let first = 0;

  function show(from) {
    const words = present(filter.value.toLowerCase().split(/\s+/));
    const matching = rows.filter((trial) => words.every((word) =>
      `#${trial.id} ${trial.workload} ${trial.name} ${trial.status} ${statusWord(trial)} ${trial.message} ${trial.description}`
        .toLowerCase().includes(word)));
    const page = matching.slice(from, from + PAGE_ROWS);
    first = from;
    body.replaceChildren(...page.map((trial) => tableRow(columns, trial, trial.best)));
    position.textContent =
      page.length ? `${from + 1}–${from + page.length} of ${count(matching.length, "trial")}` : "No trial matches";
    back.disabled = from === 0;
    next.disabled = from + PAGE_ROWS >= matching.length;
  }

  function sortBy(column, header) {
    const descending = header.getAttribute("aria-sort") === "ascending";
    for (const other of headers) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    rows.sort(byKey(column.key, descending ? -1 : 1));
    show(0);
  }

  const headers = columns.map((column, i) => html("th", { class: column.style, scope: "col" },
    html("button", { click: () => sortBy(column, headers[i]) }, column.title)));
  const tally = [...groupBy(trials, (trial) => trial.status)]
    .map(([status, some]) => `${some.length.toLocaleString("en")} ${spaced(status)}`);
  show(0);
  return [
    heading("All trials"),
    note(`${tally.join(", ")}. Choose a column's title to sort by it.`),
    html("div", { class: "controls" }, filter, back, next, position),
    tableFrame(headers, body),
  ];
}
