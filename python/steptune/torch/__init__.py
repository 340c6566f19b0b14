"""Takes a PyTorch model to steptune, and its plan back to the model: see docs/tasks/pytorch.md."""

from .applying import Applied, apply
from .exporting import ExportError, export
from .microbatch import Microbatch
from .plan import Plan, PlanError

__all__ = ["Applied", "ExportError", "Microbatch", "Plan", "PlanError", "apply", "export"]
