"""Runs modules as traced graphs, in which a plan decides for each tensor whether it is recomputed.

PyTorch's compiler traces a module's forward and backward pass into one *joint* graph. `rewrites`
frees more of it for recomputing, and `joint` reads it as a `dataflow` of operations and sizes. A
*schedule* says in which order these run, some of them twice; `adapting` fits the plan's to the
graph at hand, and `emitting` makes a forward and a backward graph of it. `tracing` ties these to
the compiler, and `following` to a plan's modules, whose `accounts` keep them within the budget.
docs/design/solver.md has the method.
"""
