"""Whether a model's loss can be computed in chunks, and at which layer."""

from .channel import DeclinedError, Json
from .step import Bench


class Chunking:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def offer(self) -> Json:
        """The knob's entry in the reply to `open`."""
        return {}

    def layer(self) -> str:
        """The output layer's name. Declines, with the cause, where there is none."""
        raise DeclinedError("chunked_loss is not built yet")
