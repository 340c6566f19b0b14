"""`steptune.tune`, which runs the program on a function of its caller: docs/tasks/notebooks.md."""
