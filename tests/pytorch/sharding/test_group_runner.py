"""The runners of a group, each in a process of its own, with shared memory for steptune's relay."""

import math

import pytest
import torch
from ranks import on_ranks, relaying
from runners import Runner, distance

from steptune.torch.runner import check
from steptune.torch.runner.parallel.group import Group
from steptune.torch.sharding import shares

pytestmark = pytest.mark.usefixtures("own_process_state")

SHARDINGS = ("none", "zero1", "zero2", "zero3")
PADDED = "inputs, target = inputs[:12], target[:12]; target[3:10] = -100"
ON_META = "\nwith torch.device('meta'): model = Model()"


class Member(Runner):
    def __init__(self, folder, change, rank, size, **opening):
        (folder := folder / str(rank)).mkdir()
        self.group = {"rank": rank, "size": size}
        super().__init__(folder, change, **{"ranks": size} | opening)

    def together(self, request, **keys):
        reply = self.ask(request, group=self.group, **keys)
        assert not {"declined", "error"} & set(reply), reply
        return reply

    def reference(self, budget=None, exact=True):
        return self.together("reference", budget=budget, perturbation=0, exact=exact)

    def checked(self, **keys):
        return self.together("trial", warmup=1, steps=1, check=True, **keys)


@pytest.fixture
def on_group(tmp_path, monkeypatch):
    def run(size, function, change=PADDED, **opening):
        def start(rank):
            return function(Member(tmp_path, change, rank, size, **opening))

        relaying(monkeypatch, size)
        return on_ranks(size, start, has_group=False)

    return run


def test_every_sharding_passes_the_check_and_takes_the_memory_that_was_rehearsed(on_group):
    def run(runner):
        files = [runner.plan(sharding=each, checkpoint="block") for each in SHARDINGS]
        return files, runner.reference(), [runner.checked(file=each["file"]) for each in files]

    results = on_group(2, run, clip_norm=0.1, accumulate=2)
    plans, reference, _ = results[0]
    for _, _, trials in results:
        for plan, trial in zip(plans, trials, strict=True):
            assert distance(reference["fingerprint"], trial["fingerprint"])[0] < 2e-5
            planned = plan["summary"]["planned_peak_bytes"]  # A later rank has shorter shards.
            assert 0.99 * planned <= trial["measured_peak_bytes"] <= planned
            *phases, _, communication = trial["phase_ms"][0]
            assert 0 < communication < sum(phases)
    # Weights, Adam's two moments, and DDP's buckets; a half of each where it is sharded.
    weight_bytes = 4 * plans[0]["summary"]["trained_parameters"]
    assert [each["summary"]["lower_bound_bytes"] / weight_bytes for each in plans] == pytest.approx(
        [4, 3, 1.5, 1.5], abs=0.03
    )


@pytest.mark.slow
def test_the_reference_is_the_gradient_of_the_whole_batch(on_group):
    change = PADDED + "\nfor block in model.blocks: block.drop.p = 0"

    def run(runner):
        model, _, loss_function, _ = runner.afresh()
        batches = map(runner.server.bench.workload.resampled, (0, 1000, 1000))
        inputs, target = map(torch.cat, zip(*batches, strict=True))
        loss_function(model(inputs), target).backward()
        return float(model.first.weight.grad.norm()), runner.reference()["fingerprint"]

    expected, fingerprint = on_group(3, run, change)[0]
    assert fingerprint["gradient"]["first.weight, step 1"][0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_check_sees_ranks_that_ignore_their_share_of_the_targets(on_group, monkeypatch):
    monkeypatch.setattr(shares.SharedWeighing, "take", lambda *_: None)
    reference, trial = on_group(2, lambda r: (r.reference(), r.checked(candidate={})))[0]
    assert distance(reference["fingerprint"], trial["fingerprint"])[0] > 100 * check.LEAST_TOLERANCE


def test_the_flow_of_gradients_is_that_of_the_plain_model(on_group):
    change = PADDED + "\nfor block in model.blocks: block.drop.p = 0"
    candidates = [{}, {"sharding": "zero3", "microbatches": 3, "checkpoint": "block"}]

    def run(runner):
        model, _, loss_function, _ = runner.afresh()
        batches = list(map(runner.server.bench.workload.resampled, range(4)))
        whole = tuple(map(torch.cat, zip(*batches, strict=True)))
        expected = []
        for inputs, target in (batches[runner.group["rank"]], whole):
            model.zero_grad()
            loss_function(model(inputs), target).backward()
            expected.append(math.hypot(*(each.grad.norm() for each in model.first.parameters())))
        return expected, [runner.together("probe", steps=1, candidate=c) for c in candidates]

    for expected, (plain, sharded) in on_group(4, run, change, ranks=2):
        for flow in (plain, sharded):
            assert [flow["norms"][0][0], flow["averaged_norms"][0][0]] == pytest.approx(expected)
        for key in ("norms", "output_norms", "averaged_norms"):
            assert sharded[key][0] == pytest.approx(plain[key][0], rel=1e-5)


@pytest.mark.slow
def test_the_solvers_graphs_run_on_shards(on_group):
    def run(runner):
        budget = int(0.6 * runner.peak(sharding="zero3"))
        plan = runner.plan(budget, sharding="zero3", checkpoint="solver", mem_opt="no_mem_opt")
        file = Group(**runner.group).from_first(bool(plan["file"]["graphs"])) and plan["file"]
        return budget, runner.reference(exact=plan["exact"]), runner.checked(file=file)

    budget, reference, trial = on_group(2, run, "pass")[0]
    assert distance(reference["fingerprint"], trial["fingerprint"])[0] < 2e-5
    assert trial["measured_peak_bytes"] <= budget


@pytest.mark.slow
def test_a_model_on_meta_is_whole_only_where_that_fits(on_group):
    def run(runner):
        weights = list(runner.server.bench.workload.model.parameters())
        matrices = {each.untyped_storage().data_ptr() for each in weights if each.ndim > 1}
        plain = runner.peak(sharding="none", mem_opt="no_mem_opt")
        trial = runner.checked(candidate={"sharding": "zero2"})
        return len(matrices), runner.reference(), runner.reference(budget=1.4 * plain), trial

    memories, alone, sharded, trial = on_group(2, run, PADDED + ON_META)[0]
    assert memories == 1
    assert not alone["notices"]
    assert "against sharding=zero3" in sharded["notices"][0]
    for reference in (alone, sharded):
        assert distance(reference["fingerprint"], trial["fingerprint"])[0] < 2e-5


@pytest.mark.slow
def test_a_loss_in_which_samples_meet_counts_each_rank_alike(on_group):
    change = """
model.first = nn.Sequential(model.first, nn.BatchNorm1d(16))
inputs, target = inputs[:12], target[:12]
loss = lambda output, _: (output @ output.T).logsumexp(1).mean()
"""

    def run(runner):
        trial = runner.checked(candidate={"sharding": "zero3"})
        return runner.opened, runner.plan(), runner.reference(), trial

    results = on_group(2, run, change)
    opened, plan, reference, _ = results[0]
    assert "each rank's own batch" in opened["warnings"][0]
    assert plan["file"]["loss"]["reduction"] == "unknown"
    assert "counts alike" in plan["notices"][0]
    assert distance(reference["fingerprint"], results[1][3]["fingerprint"])[0] < 1e-4


def test_what_is_predicted_to_miss_the_budget_is_never_built(tmp_path, monkeypatch):
    runner = Runner(tmp_path, PADDED + ON_META, ranks=2)
    measured = runner.peak(mem_opt="no_mem_opt")
    runner.server.planner.profiler.known.clear()
    monkeypatch.setattr(runner.server.bench, "running", None)
    summary = runner.plan(int(0.9 * measured), mem_opt="no_mem_opt")["summary"]
    assert summary["planned_peak_bytes"] == pytest.approx(measured, rel=0.01)
    runner.server.bench.world.leave()


def test_what_cannot_be_combined_is_declined_and_duplicates_are_known(tmp_path):
    runner = Runner(tmp_path, PADDED, ranks=4)
    assert runner.opened["knobs"]["sharding"] == {"search": list(SHARDINGS)}
    assert "pruning" in runner.plan(sharding="zero3", pruning=0.5)["declined"]
    assert "before the ranks average" in runner.plan(optimizer_in_backward=True)["declined"]
    programs = [
        runner.plan(sharding=sharding, shard_ranks=count)["program"]
        for sharding, count in (("none", 2), ("zero3", 1), ("zero3", 0), ("zero3", 4), ("zero3", 2))
    ]
    assert [programs.index(each) for each in programs] == [0, 0, 2, 2, 4]
    file = runner.plan(sharding="zero3")["file"] | {"ranks": 8}
    assert "over 8 ranks, but 4" in runner.ask("plan", file=file)["declined"]
    runner.server.bench.world.leave()
