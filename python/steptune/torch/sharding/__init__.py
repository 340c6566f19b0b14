"""Trains one model on several ranks, replicated or sharded: see docs/tasks/sharding.md."""
