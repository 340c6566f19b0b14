"""Predicts the peak of a step without taking its memory: see docs/tasks/fit.md.

One forward and backward pass runs on phantoms, which are tensors without memory (phantoms/), and
leaves a timeline of its allocations (tracing.py, timeline.py). Gradients, the optimizer and the
buffers of DDP or FSDP are then laid over that timeline, for any number of ranks (layouts/).
predictor.py puts these together, and fit/ answers `steptune fit`.
"""

from .predictor import Prediction, Predictor

__all__ = ["Prediction", "Predictor"]
