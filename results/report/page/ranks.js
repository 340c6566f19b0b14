// What each rank of a group took, for one of the leading plans at a time.

const ranksByTrial = groupBy(data.by_rank, (rank) => rank.trial);
const ranksOf = (trial) => ranksByTrial.get(trial.duplicate_of ?? trial.id);

function tabulateRanks(trial) {
  const ranks = ranksOf(trial), attempt = trialsById.get(ranks[0].trial)?.attempt;
  const hosts = new Map(data.ranks.filter((row) => row.attempt === attempt).map((row) => [row.rank, row.host]));
  const time = (title, name) => ({ title, style: "number", cell: (rank) => formatMs(rank[name]) });
  return table(present([
    { title: "Rank", style: "number", cell: (rank) => rank.rank },
    { title: "Host", cell: (rank) => hosts.get(rank.rank) },
    time("Step", "step_ms"), time("Forward", "forward_ms"), time("Backward", "backward_ms"),
    time("Optimizer", "optimizer_ms"), time("Communication", "communication_ms"),
    ranks.some((rank) => rank.swap_wait_ms > 0) && time("Swaps", "swap_wait_ms"),
    { title: "Measured peak", style: "number", cell: (rank) => formatBytes(rank.measured_peak_bytes) },
  ]), ranks);
}

function drawRanks(group) {
  const offered = group.timed.filter(ranksOf);
  if (!offered.length) return null;
  const frame = html("div", {}, tabulateRanks(offered[0]));
  const choose = ({ target }) => frame.replaceChildren(tabulateRanks(offered[target.selectedIndex]));
  return [
    heading("Each rank"),
    note("Medians of the raw times. Communication is the part of the phases in which a rank only waited ",
      "for the others, so the rank with the least is the one that holds them up."),
    html("div", { class: "controls" }, html("select", { "aria-label": "The trial", change: choose },
      offered.map((trial) => html("option", {}, `${trial.best ? "Best: " : ""}${trial.name} #${trial.id}`)))),
    frame,
  ];
}
