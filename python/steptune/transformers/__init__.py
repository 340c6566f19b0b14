"""Puts a plan into a `transformers.Trainer`: see docs/tasks/trainers.md."""

from .applying import apply

__all__ = ["apply"]
