"""Puts a plan into a Lightning trainer: see docs/tasks/lightning.md."""

from .callback import PlanCallback

__all__ = ["PlanCallback"]
