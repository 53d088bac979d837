"""The ops that can be traced. Importing a module registers its own."""

from fastops._fuse.trace.ops import (  # noqa: F401
    activations,
    arithmetic,
    channel_norms,
    conversions,
    division,
    functions,
    indices,
    losses,
    norms,
    random,
    ranges,
    rearranging,
    reductions,
    selection,
    shapes,
)
