"""The runner of `steptune tune --torch`: it answers the requests of docs/reference/runners.md.

`server` reads the requests. `planner` turns a candidate into a plan, tensor by tensor with
`graphs`, or by blocks from what `profile` measures and `solver` chooses. `check`, `trial` and
`flow` run it, one `step` at a time and always through `steptune.torch.apply`, so that what is
measured is what users get. `settling` says which steps count, and `devices` read the clock and the
memory.
"""
