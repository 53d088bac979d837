"""The ops that can be traced. Importing a module registers its own."""

from fastops._fuse.trace.ops import (
    activations,
    arithmetic,
    conversions,
    norms,
    reductions,
    selection,
    shapes,
)

__all__ = ["activations", "arithmetic", "conversions", "norms", "reductions", "selection", "shapes"]
