"""The state of the trace that this thread is making."""

from contextvars import ContextVar
from dataclasses import dataclass, field

import torch

MAX_OPS = 1024


class Unfusable(BaseException):
    """Ends a trace. It is no Exception, so that the traced code is unlikely to catch it."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        state = tracing.get()
        state.refusal = state.refusal or self


class Ineligible(Unfusable):
    """The cause is what the function was given, and not its own code."""


@dataclass
class Tracing:
    is_exact: bool
    device: torch.device | None = None
    starts_with_grad: bool = field(default_factory=torch.is_grad_enabled)
    op_count: int = 0
    eager_bytes: int = 0  # What the same ops read and write in PyTorch.
    eager_kernels: int = 0
    refusal: Unfusable | None = None  # In case the traced code did catch it.


tracing: ContextVar[Tracing] = ContextVar("tracing")
