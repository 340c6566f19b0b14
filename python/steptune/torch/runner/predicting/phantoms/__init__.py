"""Runs any PyTorch code on tensors that have no memory, and still allocate and free as real ones."""
