"""The state of the trace that this thread is making."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

from fastops._fuse.ir.computation import Draw
from fastops._fuse.ir.graph import Node

MAX_OPS = 1024
HIDDEN = "."  # Starts a name that traced code must not find on a proxy. See bytecode.py.


class Unfusable(BaseException):
    """Ends a trace. It is no Exception, so that the traced code is unlikely to catch it."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        state = tracing.get()
        state.refusal = state.refusal or self


class Ineligible(Unfusable):
    """The cause is what the function was given, and not its own code."""


@dataclass(frozen=True)
class Hints:
    """What a first trace found out too late. Ops go by their numbers, in the order of tracing."""

    feeding_ops: frozenset[int] = frozenset()  # They make a result that another is made from.
    feeding_view_op: int | None = None  # The first that makes such a result as a view.
    last_exact_op: int = 0
    compares_identity: bool = False  # So equal numbers, or tuples, may or may not be one object.


@dataclass
class TraceState:
    is_exact: bool
    hints: Hints
    is_for_lists: bool = False
    device: torch.device | None = None
    starts_with_grad: bool = field(default_factory=torch.is_grad_enabled)
    op_count: int = 0
    op_depth: int = 0  # Our definitions of ops call other ops.
    # The attributes of Tensor and Parameter that the traced code itself used.
    tensor_attributes: dict[tuple[type, str], None] = field(default_factory=dict)
    op_names: set[str] = field(default_factory=set)  # Of the ops that it called.
    uses_shapes: bool = False  # In a way that those two do not show.
    eager_bytes: int = 0  # What the same ops read and write in PyTorch.
    eager_kernels: int = 0
    refusal: Unfusable | None = None  # In case the traced code did catch it.
    out_of_range: list[Node] = field(default_factory=list)  # Says which indices are.
    draws: list[Draw] = field(default_factory=list)
    last_test: int = 0  # The latest op that tested what 16-bit arithmetic had made.
    preview_start: int | None = None  # The last op before the preview that is under way.

    @contextmanager
    def previewing(self) -> Iterator[None]:
        """For code that will run later, by other means. Only its guards are kept."""
        kept = self.eager_bytes, self.eager_kernels, self.last_test, self.out_of_range, self.draws
        self.preview_start, self.out_of_range, self.draws = self.op_count, [], []
        yield
        self.eager_bytes, self.eager_kernels, self.last_test, self.out_of_range, self.draws = kept
        self.preview_start = None

    @property
    def op_is_exact(self) -> bool:
        return self.is_exact or self.op_count <= self.hints.last_exact_op


tracing: ContextVar[TraceState] = ContextVar("tracing")
