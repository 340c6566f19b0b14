"""Schedules and footprints on random graphs, against a plain simulation."""

import random

import pytest

from steptune.torch.graphs.dataflow import Dataflow, Operation
from steptune.torch.runner.graphs.chain import Subject, reruns
from steptune.torch.runner.graphs.problem import Question, solve


def random_subject(dice):
    """Value 0 is the tangent."""
    operations, values, count = [], [], dice.randint(3, 12)
    for index in range(2 * count):
        if index == count:
            outputs, values = (values[-1],), [*values, 0]
        reads = dice.sample(values, min(len(values), dice.randint(1, 2)))
        first = max(values, default=0) + 1
        writes = tuple(range(first, first + dice.randint(1, 2)))
        operations.append(
            Operation("op", tuple(reads), writes, index >= count, dice.random() < 0.2)
        )
        values += writes
    flow = Dataflow(tuple(operations), outputs, (0,), tuple(values[-2:]))
    sizes = tuple(dice.randint(1, 50) for _ in values)
    workspaces, ms = (tuple(dice.randint(0, 9) for _ in operations) for _ in range(2))
    return Subject(flow, sizes, workspaces, ms, ms)


def simulate(subject, schedule):
    """Fails on an illegal schedule. Gives what is held between the passes, and each one's peak."""
    flow, cut = subject.flow, len(schedule.forward)
    steps = [flow.operations[i] for i in schedule.forward]
    steps.append(Operation("loss", flow.outputs, flow.tangents, False))
    steps += [flow.operations[i] for i in schedule.backward]
    steps.append(Operation("end", flow.lasting, (), True))
    copies, latest = [], {}
    for time, step in enumerate(steps):
        assert not step.is_backward or time > cut
        for value in step.reads:
            latest[value]["last"] = time
        for value in step.writes:
            copies.append(
                latest.__setitem__(value, {"value": value, "made": time, "last": time})
                or latest[value]
            )

    def level(time):
        return sum(subject.sizes[c["value"]] for c in copies if c["made"] <= time <= c["last"])

    runs = [*schedule.forward, None, *schedule.backward]
    peaks = [0 if i is None else level(t) + subject.workspaces[i] for t, i in enumerate(runs)]
    crossing = {c["value"] for c in copies if c["made"] < cut < c["last"]}
    assert [i for i in runs if i is not None and flow.operations[i].once] == [
        i for i, each in enumerate(flow.operations) if each.once
    ]
    entry = sum(subject.sizes[value] for value in crossing | {0})
    held = sum(subject.sizes[value] for value in crossing - set(flow.outputs))
    return held, max(peaks[:cut]), max(entry, *peaks[cut:])


@pytest.mark.parametrize("seed", range(4))
def test_any_runs_become_a_legal_schedule_whose_footprint_is_right(seed):
    dice = random.Random(seed)
    for _ in range(100):
        subject = random_subject(dice)
        indices = range(len(subject.ms))
        wishes = [dice.choices(indices, k=dice.randint(0, 20)) for _ in range(2)]
        dropped = set(dice.sample(indices, 3))
        schedule = subject.flow.complete(wishes, drops=dropped.__contains__)
        assert subject.footprint(schedule)[:3] == simulate(subject, schedule)
        assert subject.flow.complete(schedule) == schedule


def test_the_solver_keeps_to_limits_that_can_be_met_at_no_more_than_their_cost():
    dice, improved = random.Random(0), 0
    for _ in range(30):
        subject = random_subject(dice)
        known = subject.flow.keeping(lambda _: dice.random() < 0.5)
        held, *peaks = simulate(subject, known)
        outputs = sum(subject.sizes[value] for value in subject.flow.outputs)
        peak = max(*peaks, held + outputs)
        (found,) = solve(subject, [Question(held, peak, subject.ms, [known], 20_000)])
        found_held, *found_peaks = simulate(subject, found)
        assert found_held <= held and max(found_peaks) <= peak
        before, after = (sum(subject.ms[i] for i in reruns(each)) for each in (known, found))
        assert after <= before
        improved += after < before
    assert improved >= 5
