"""Runs any PyTorch code on tensors that have no memory, but come and go as real ones do."""
