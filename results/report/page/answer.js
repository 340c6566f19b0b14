// The answer, in the sentences that `steptune show` prints, and the commands to run next.

const BASELINE_TITLES = new Map([
  ["plain", "By hand: the plain step"], ["every_block", "By hand: every block checkpointed"],
  ["microbatches", "By hand: microbatches"], ["sharded", "By hand: fully sharded"],
  ["no_budget", "With no budget"], ["more_memory", "With more memory"],
]);

function describeReasons(group) {
  const failed = group.trials.filter(hasFailed), unsuccessful = failed.length ? failed : group.trials;
  const reasons = [...groupBy(unsuccessful, (trial) => `${trial.status} ${trial.message}`).values()]
    .sort((a, b) => b.length - a.length).slice(0, 5);
  return reasons.length > 0 && table([
    { title: "Trials", style: "number", cell: (same) => same.length },
    { title: "Status", cell: (same) => statusOf(same[0]) },
    { title: "Most common reasons", style: "wide", cell: (same) => same[0].message },
  ], reasons);
}

function describeRatio(baseline) {
  if (!known(baseline.ratio)) return "–";
  const interval = baseline.ratio_low < baseline.ratio_high &&
    html("small", {}, ` ${baseline.ratio_low.toFixed(2)}–${baseline.ratio_high.toFixed(2)}`);
  return [`${baseline.ratio.toFixed(2)}×`, interval];
}

function describeBaselines(group) {
  return group.baselines.length > 0 && html("details", { id: "baselines" },
    html("summary", { class: "note" }, "What the winner was compared with"),
    table([
      { title: "Plan", style: "wide", cell: (row) => [BASELINE_TITLES.get(row.kind) ?? row.kind,
        html("small", {}, " ", present([row.description, row.message]).join("; "))] },
      { title: "Status", style: "word", cell: (row) => spaced(row.status) },
      { title: "Planned", style: "number", cell: (row) => formatBytes(row.planned_peak_bytes) },
      { title: "Time over the winner's", style: "number", cell: describeRatio },
    ], group.baselines));
}

const describeStep = (step) => [
  note(step.purpose),
  step.script && commandBox(step.script),
  step.commands.length > 0 && commandBox(step.commands.join("\n")),
];

function drawAnswer(group) {
  const warnings = data.warnings.map((text) => warning(`Warning: ${text}.`));
  if (!group) return [html("h1", {}, "This run has no trials."), warnings];
  const [verdict, ...sentences] = group.answer.sentences;
  return [
    html("h1", {}, verdict),
    sentences.map((sentence) => html("p", { class: "lead" }, sentence)),
    warnings,
    group.best
      ? html("div", { class: "chips" }, html("small", {}, "Its knobs:"),
        group.best.changes.map((change) => html("code", {}, change)))
      : describeReasons(group),
    group.answer.next.map(describeStep),
    describeBaselines(group),
  ];
}

const WITHOUT_WINNER = { impossible: "none can exist", not_found: "none found", not_measured: "not measured" };

function drawChoices(shown) {
  const link = (group) => html("a", { href: `#${group.index}`, "aria-current": group === shown && "true" },
    formatBytes(group.budget_bytes));
  return groups.length > 1 && [
    heading("Workloads and budgets"),
    note("The best plan for each. Choose a budget, and the rest of the page follows."),
    table(present([
      groups.some((group) => group.workload !== shown.workload) && { title: "Workload", style: "wide", cell: (group) => group.workload },
      { title: "Budget", style: "word", cell: link },
      { title: "Step", style: "number", cell: (group) => formatMs(group.step_ms) },
      { title: "Memory", style: "number", cell: (group) => formatBytes(group.planned_peak_bytes) },
      { title: "Best plan", style: "wide", cell: (group) =>
        group.answer.plan ?? WITHOUT_WINNER[group.outcome] },
    ]), groups, (group) => group === shown),
  ];
}
