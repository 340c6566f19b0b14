"""Searching sharding on two ranks. Weights, gradients and state take 4 MB replicated, and 3, 2.5
and 2 MB under zero1, zero2 and zero3. Activations take up to 2 MB. The step takes 104, 112, 122 and
160 ms, and whatever else saves memory adds to that, so the winners can be worked out by hand."""

from simulation import HF, simulated_python, story  # noqa: F401

TUNE = (2, "tune", *HF, "--ranks-per-trial", 2, "-o", "run.h5")
WHOLE_BATCH = ("--set", "microbatches=1")


def winners(results):
    return [
        (each["sharding"], each["checkpoint"], each["chunked_loss"]) for each in results["best"]
    ]


def test_each_budget_gets_the_least_sharding_that_pays(mpirun):
    budgets = ("--budget", "2.6MB,3.55MB,4.45MB,5.1MB,7MB")
    results = mpirun(*TUNE, *WHOLE_BATCH, *budgets, "--json").json()
    results["best"].sort(key=lambda trial: trial["budget_bytes"])
    assert winners(results) == [
        ("zero3", "block", False),
        ("zero2", "none", True),
        ("zero1", "balanced", False),
        ("zero1", "none", False),
        ("none", "none", False),
    ]


def test_a_hopeless_sharding_is_planned_only_for_comparison(mpirun, asked):
    results = mpirun(*TUNE, "--budget", "2.2MB", "--json").json()
    lighter = [each for each in results["trials"] if each["sharding"] != "zero3"]
    assert [(each["sharding"], each["checkpoint"], each["status"]) for each in lighter] == [
        ("none", "none", "over_budget"),
        ("zero1", "none", "over_budget"),
        ("zero2", "none", "over_budget"),
        ("none", "block", "over_budget"),
    ]
    by_hand = {each["kind"]: each["candidate"]["sharding"] for each in results["baselines"]}
    assert by_hand["plain"] == by_hand["no_budget"] == "none"
    assert by_hand["sharded"] == by_hand["every_block"] == by_hand["microbatches"] == "zero3"
    answer = " ".join(results["answers"][0]["sentences"])
    assert "shards weights, gradients and state (zero3)" in answer
    assert (
        "by hand, which is using 4 microbatches with every block checkpointed under zero3" in answer
    )
    assert {each["candidate"]["sharding"] for each in asked("probe")} == {"zero3"}
    timed = len(asked("trial"))
    assert (
        mpirun(*TUNE, "--budget", "2.2MB", "--json", "--resume").json()["best"] == results["best"]
    )
    assert len(asked("trial")) == timed


def test_the_last_resort_leaves_a_sharding_that_fails(mpirun):
    results = mpirun(*TUNE, "--budget", "2.7MB", "--json", env=story(broken="zero3")).json()
    [best] = results["best"]
    assert best["sharding"] == "zero2"
    assert best["microbatches"] > 1


def test_a_miss_names_what_would_divide_the_weights(steptune):
    missed = steptune("tune", *HF, "--budget", "1.5MB", "-o", "run.h5").expect(3).stderr
    assert "try --ranks-per-trial 2" in missed
    plan = ("plan", *HF, "--budget", "1.5MB")
    assert "try --ranks-per-trial 4" in steptune(*plan, "--ranks-per-trial", 2).expect(3).stderr
    smallest = steptune(*plan, "--ranks-per-trial", 8, "--json").json(3)["smallest_candidate"]
    assert smallest["sharding"] == "zero3"
    alone = steptune(*plan, "--json").json(3)["smallest_candidate"]
    assert (alone["checkpoint"], alone.get("sharding")) == ("block", None)
