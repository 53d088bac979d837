"""The ops that can be traced. Importing a module registers its own."""

from fastops._fuse.trace.ops import (  # noqa: F401
    activations,
    arithmetic,
    conversions,
    indices,
    losses,
    norms,
    ranges,
    reductions,
    selection,
    shapes,
)
