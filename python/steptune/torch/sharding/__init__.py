"""Trains one model on several ranks, replicated or sharded: see docs/sharding.md."""
