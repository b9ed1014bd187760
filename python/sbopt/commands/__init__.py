"""The commands of `sb`, one a module.

A module's docstring is its summary. `configure(parser)` declares its options, and `run(options)`
returns its exit status. None imports PyTorch before it has to.
"""
