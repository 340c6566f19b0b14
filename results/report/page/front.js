// Time against memory, with the Pareto front, the budget and error bars.

function frontAxes(timed, sizes) {
  const low = least(sizes), high = most(sizes), margin = Math.max(high - low, high / 10) / 14;
  const quick = least(timed.map((trial) => comparable(trial, trial.step_ms_low || trial.step_ms)));
  const slowest = most(timed.map((trial) => comparable(trial)));
  // One wild interval must not flatten the rest, so its bar is cut at the top.
  const slow = Math.min(1.25 * slowest,
    most(timed.map((trial) => comparable(trial, trial.step_ms_high ?? trial.step_ms))));
  const title = `Time of a ${objective === "throughput" ? "sample" : "step"}, ms`;
  const room = Math.max(slow - quick, slow / 10) / 7;
  return [
    byteAxis("Planned peak memory", Math.max(0, low - margin), high + margin),
    slowest > 12 * quick ? logAxis(title, quick, slow)
      : linearAxis(title, Math.max(0, quick - room), slow + room / 2),
  ];
}

function drawFront(group) {
  const title = heading("Time against memory"), { best, plain, budget_bytes: budget } = group;
  const own = group.timed.filter((trial) => known(trial.planned_peak_bytes));
  if (!own.length) return [title, note("No plan was timed.")];
  const plainTiming = plain && known(plain.planned_peak_bytes) && timingOf(plain);
  const timed = [...new Set(present([own, plainTiming]))];
  const sizes = present([timed, plain]).map((trial) => trial.planned_peak_bytes).filter(known);
  const showsBudget = known(budget) && budget <= 2 * most(sizes);
  const front = own.filter((trial) => trial.pareto)
    .sort((a, b) => a.planned_peak_bytes - b.planned_peak_bytes);
  const [xAxis, yAxis] = frontAxes(timed, showsBudget ? [...sizes, budget] : sizes);
  const untimed = group.trials.filter((trial) => !timingOf(trial) && trial.planned_peak_bytes > 0 &&
    trial.planned_peak_bytes !== plain?.planned_peak_bytes &&
    Math.abs(xAxis.share(trial.planned_peak_bytes) - 0.5) <= 0.5);

  function draw({ x, y, right, top, bottom, label }) {
    const height = (trial, ms) => Math.max(top, y(comparable(trial, ms || trial.step_ms)));
    const at = (trial) => [x(trial.planned_peak_bytes), height(trial)];
    const errorBars = (some) => some.map((trial) =>
      `M${at(trial)[0]},${height(trial, trial.step_ms_low)}V${height(trial, trial.step_ms_high)}`).join("");
    const stairs = front.map(at).map(([x, y], i) => (i ? `H${x}V${y}` : `M${x},${y}`)).join("");
    const rug = new Set(untimed.map((trial) => x(trial.planned_peak_bytes)));
    const faint = timed.length > 500 ? 0.35 : 0.85;
    const marks = [
      showsBudget && [
        svg("rect", { x: x(budget), y: top, width: right - x(budget), height: bottom - top,
          fill: colour("grey"), opacity: 0.1 }),
        stroke(`M${x(budget)},${top}V${bottom}`, "red", 1.5, { "stroke-dasharray": "5 4", id: "budget" }),
        label(x(budget), top + 14, `budget ${formatBytes(budget)}`),
      ],
      stroke([...rug].map((x) => `M${x},${bottom}v-8`).join(""), "pink", 1.5),
      stroke(errorBars(timed), "grey", 1, { opacity: faint * faint, id: "error-bars" }),
      dots(timed.map(at), "grey", timed.length > 500 ? 4 : 7, faint),
      stroke(stairs, "blue", 1.5, { id: "pareto" }),
      stroke(errorBars(front), "blue", 1.5),
      dots(front.map(at), "blue", 9),
      plainTiming ? [dots([at(plainTiming)], "orange", 10),
        label(at(plainTiming)[0], at(plainTiming)[1] - 10, "plain")]
        : plain?.planned_peak_bytes > 0 && [
          stroke(`M${x(plain.planned_peak_bytes)},${bottom}v-26`, "orange", 2.5),
          label(x(plain.planned_peak_bytes), bottom - 15, plain.status === "over_budget" ? "plain, over budget" : "plain, not timed")],
      own.includes(best) && [
        svg("circle", { cx: at(best)[0], cy: at(best)[1], r: 8.5, fill: "none", stroke: colour("ink"),
          "stroke-width": 1.5 }),
        label(at(best)[0], at(best)[1] + 21, "best")],
    ];
    const spots = timed.map((trial) => ({
      x: at(trial)[0], y: at(trial)[1],
      text: () => `Trial ${trial.id}: ${formatMs(trial.step_ms)} in ` +
        `${formatBytes(trial.planned_peak_bytes)}\n${trial.name}`,
    }));
    return { marks, spots };
  }

  return [
    title,
    note("Lower and further left is better. Bars are 95% intervals of the median step.",
      !showsBudget && ` The budget, ${formatBytes(budget)}, lies far to the right.`),
    chart(`Time against memory of ${count(own.length, "plan")}`, xAxis, yAxis, 350, draw),
    legend([["Pareto front", "blue"], ["other timed plans", "grey"], plain && ["plain plan", "orange"],
      untimed.length > 0 && ["planned, not timed (ticks)", "pink"]]),
  ];
}
