"""Makes the `graphs` of a plan. docs/design/solver.md has the method.

`recording` traces the model and takes a few steps, in which `gauging` measures each operation.
`chain` works out from that what any choice of schedules would need. `options` has the C solver find
schedules for each graph, through `problem`. `choosing` picks among them, and
`planning` measures the result.
"""
