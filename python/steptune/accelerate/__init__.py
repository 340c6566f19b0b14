"""Puts a plan into a loop that uses Hugging Face's Accelerate: see docs/tasks/trainers.md."""

from .applying import apply

__all__ = ["apply"]
