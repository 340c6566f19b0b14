// Unpacks what report.c gathered into trials and groups. A group is one workload and budget.

const data = JSON.parse(document.getElementById("data").textContent);
const objective = data.run.objective;

function readSettings(stored) {
  try {
    return (typeof stored === "string" ? JSON.parse(stored) : stored) ?? {};
  } catch {
    return {};
  }
}
const settings = readSettings(data.run.settings);

// Those in the file, which a later release may have written.
const knobs = Object.entries(data.trials.knobs).map(([name, place]) => ({
  name, place, summary: "", ...data.knobs.find((knob) => knob.name === name),
}));

function unpackTrial(row, columns) {
  const trial = Object.fromEntries(columns.map(([name, place]) => [name, row[place]]));
  trial.values = knobs.map((knob) => String(trial.candidate[knob.place] ?? knob.off));
  trial.changes = knobs.flatMap((knob, i) =>
    knob.name === "checkpoint" || trial.values[i] !== knob.usual ? `${knob.name}=${trial.values[i]}` : []);
  if (objective === "throughput") trial.changes.push(`batch=${trial.batch}`);
  trial.name = trial.changes.join(" ");
  return trial;
}

const trialColumns = Object.entries(data.trials.columns);
const trials = data.trials.rows.map((row) => unpackTrial(row, trialColumns));
const trialsById = new Map(trials.map((trial) => [trial.id, trial]));
const trialsByWorkload = groupBy(trials, (trial) => trial.workload);

const FAILURES = ["wrong", "crashed", "out_of_memory", "timeout"];
const hasFailed = (trial) => FAILURES.includes(trial.status);
const isTimed = (trial) => trial.status === "ok" && trial.step_ms > 0;

// The trial that holds this one's measurements: itself, or one with the same program.
function timingOf(trial) {
  for (let hops = 0; trial?.status === "duplicate" && hops < 8; hops++)
    trial = trialsById.get(trial.duplicate_of);
  return trial && isTimed(trial) ? trial : null;
}

// Batches differ only where the objective is throughput, and then a sample's time is what counts.
const comparable = (trial, ms = trial.step_ms) =>
  objective === "throughput" && trial.batch > 1 ? ms / trial.batch : ms;

// The trial that the charts mark as plain. Where the baselines name none, it is one that neither
// recomputes, swaps nor changes the model, and has every other knob at its default, or at the only
// value that the run allowed. A timed one is preferred, of any budget.
function findPlain(group) {
  const stored = trialsById.get(group.baselines.find((baseline) => baseline.kind === "plain")?.trial);
  if (stored || !group.trials.length) return stored;
  const batch = (group.best ?? group.trials[0]).batch;
  const all = trialsByWorkload.get(group.workload).filter((trial) => trial.batch === batch);
  const fixed = knobs.map((_, i) => all.every((trial) => trial.values[i] === all[0].values[i]));
  const isPlain = (trial) => !(trial.swapped_bytes > 0 || trial.recomputed_flops > 0) && knobs.every((knob, i) => {
    const value = trial.values[i];
    if (value === knob.usual) return true;
    if (knob.name === "mem_opt") return value === knob.off;
    return fixed[i] && knob.name !== "checkpoint" && !knob.lossy;
  });
  const merit = (trial) =>
    4 * Boolean(timingOf(trial)) + 2 * known(trial.planned_peak_bytes) +
    (trial.budget_bytes === group.budget_bytes);
  return all.filter(isPlain).sort((a, b) => merit(b) - merit(a))[0];
}

const groups = data.curve.map((point, index) => {
  const group = { ...point, index, best: trialsById.get(point.trial), answer: data.answers[index] };
  const belongs = (row) => row.workload === point.workload && row.budget_bytes === point.budget_bytes;
  group.trials = (trialsByWorkload.get(point.workload) ?? []).filter(belongs);
  group.baselines = data.baselines.filter(belongs);
  group.timed = group.trials.filter(isTimed)
    .sort((a, b) => b.best - a.best || comparable(a) - comparable(b));
  return group;
});
