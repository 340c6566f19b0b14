// Where and how the run was made.

function drawAbout() {
  const distinct = (column) => [...new Set(present(data.ranks.map((rank) => rank[column])))].join(", ");
  const facts = [
    ["Command", data.run.command && html("code", {}, data.run.command)],
    ["Started", data.run.created],
    ["Search", present([settings.search, objective]).join(", for ")],
    ["Runner", settings.runner],
    ["Device", settings.device_name || distinct("device")],
    ["Ranks", new Set(data.ranks.map((rank) => rank.rank)).size],
    ["Threads a rank", distinct("threads")],
    ["Hosts", distinct("host")],
    ["Libraries", distinct("libraries")],
    ["Slurm job", data.run.slurm_job_id],
    ["steptune", data.run.version],
  ];
  return [
    heading("About this run"),
    html("dl", {}, facts.map(([name, value]) => value ? [html("dt", {}, name), html("dd", {}, value)] : null)),
    note("The plain plan recomputes and swaps nothing, and has the other knobs at their defaults. ",
      "FLOP/s leave out recomputation, and count causal attention in full."),
  ];
}
