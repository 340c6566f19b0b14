"""The timelines of a model for batches of any size: traced once each, or estimated from two."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from ...cutting import Cutter
from ...nested import tensors_in
from ...plan import PlanError
from ..channel import DeclinedError, Expect, RequestError
from ..faults import headline
from .phantoms.memory import is_phantom
from .timeline import Timeline, between
from .tracing import Setting, Trace, Tracer

# The sizes that are traced for estimates. One sample is a case apart, as it needs fewer copies.
LADDER = (2, 8, 32, 128, 512)
TRACE_SECONDS = 30


@contextmanager
def following(what: str) -> Iterator[None]:
    try:
        yield
    except RequestError:
        raise
    except PlanError as error:
        raise DeclinedError(str(error)) from None
    except Exception as error:
        if "_Entrance" in str(error) and "inplace" in str(error):
            raise DeclinedError("a block overwrites its input, which FSDP does not allow") from None
        raise DeclinedError(
            f"{what} cannot be followed without values: {headline(error)}"
        ) from error


class Timelines:
    def __init__(self, tracer: Tracer, expect: Expect) -> None:
        self.tracer, self.expect = tracer, expect
        try:
            self.size = Cutter().begin(tracer.batch)
        except PlanError:
            self.size = 1
        self.traces: dict[tuple[Setting, int], Trace | str] = {}  # Or why there is none.
        self.estimates: dict[tuple[Setting, int], Timeline] = {}

    def trace(self, setting: Setting, size: int) -> Trace:
        if (setting, size) not in self.traces:
            self.expect(TRACE_SECONDS)
            try:
                with following("the model"):
                    self.traces[setting, size] = self.tracer.trace(setting, self.rows(size))
            except DeclinedError as error:
                self.traces[setting, size] = str(error)
        found = self.traces[setting, size]
        if isinstance(found, str):
            raise DeclinedError(found)
        return found

    def traced(self, setting: Setting, size: int) -> Timeline:
        return self.trace(setting, size).timeline

    def estimated(self, setting: Setting, size: int) -> Timeline:
        if size in (1, *LADDER) or (setting, size) in self.traces:
            return self.traced(setting, size)
        if (setting, size) not in self.estimates:
            self.estimates[setting, size] = self.estimate(setting, size)
        return self.estimates[setting, size]

    def estimate(self, setting: Setting, size: int) -> Timeline:
        """From the two sizes around it. At a large one, even a mask may be too large to have its
        values, and then two smaller ones serve."""
        for small, large in reversed([*itertools.pairwise(LADDER)]):
            if small < size:
                try:
                    ends = self.traced(setting, small), self.traced(setting, large)
                except DeclinedError:
                    continue
                if found := between(*ends, (size - small) / (large - small)):
                    return found
        return self.traced(setting, size)

    def rows(self, size: int) -> list[int] | None:
        """The most padded samples come first, as a model may drop a mask that hides nothing."""
        if size == self.size:
            return None
        zeros = [0] * self.size
        for tensor in tensors_in(self.tracer.batch.inputs):
            is_mask = tensor.ndim == 2 and len(tensor) == self.size and not tensor.is_meta
            if is_mask and not is_phantom(tensor):
                zeros = [a + b for a, b in zip(zeros, (tensor == 0).sum(1).tolist(), strict=True)]
        order = sorted(range(self.size), key=lambda row: -zeros[row])
        return list(itertools.islice(itertools.cycle(order), size))

    def input_bytes(self, size: int) -> int:
        """What does not have a row for each sample stays as it is."""
        return sum(
            each.nbytes * size // self.size if each.shape[:1] == (self.size,) else each.nbytes
            for each in set(tensors_in(self.tracer.batch))
        )
