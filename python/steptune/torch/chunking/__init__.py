"""Computes the output layer and the cross-entropy in pieces, so the logits never exist whole.

In training, the output layer computes nothing (head.py). It returns a tensor without memory
(logits.py), which remembers its factors (product.py) and how it has been viewed since (layout.py).
`cross_entropy` of that tensor goes through its rows a chunk at a time (loss.py). Whatever else
needs its values raises `PlanError`. docs/reference/chunked-loss.md is the manual.
"""

from .head import chunk_loss

__all__ = ["chunk_loss"]
