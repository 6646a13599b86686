"""Resource limits for loading. Each is far above what real models need; docs/files.md lists them."""

MAX_NESTING = 30
"""Bodies within bodies, also through function calls. Protobuf parses hardly more, at three messages a level."""

MAX_CALL_DEPTH = 100
"""Functions that call functions."""

MAX_EXPANDED_NODES = 1_000_000
"""The nodes that inlining every function call would add. A few lines can double them at each level."""

MAX_RANK = 32
"""The dimensions of a stored tensor; NumPy iterates and broadcasts over no more."""

MAX_ELEMENTS = 1 << 58
"""The elements that a sparse or empty tensor may declare, so that a count of bytes still fits 64 bits."""
