"""Logits that are not computed unless something other than a cross-entropy needs their values."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fastops._fuse.trace.ops.losses import read_reduction
from fastops._losses.linear import Loss, can_take_labels, in_chunks
from fastops._ops.definitions import math_dtype

_QUESTIONS = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point),
}
_POWERS = {"mul": 1, "__mul__": 1, "__rmul__": 1, "div": -1, "__truediv__": -1}


class NeedsLogits(Exception):
    """Its argument says what does."""


@dataclass(eq=False)
class Projection:
    """A call of a Linear that has been put off."""

    weight: Tensor
    bias: Tensor | None
    dtype: torch.dtype
    exact: bool
    note: Callable[[str | None], None]  # Is told why the logits were computed, or None at a loss.
    is_dry_run: bool = False
    has_loss: bool = False
    is_computed: bool = False
    # All that were made from it, in order.
    tensors: "list[weakref.ref[Deferred]]" = field(default_factory=list)

    def logits(self, x: Tensor) -> "Deferred":
        # A copy, since eager would have been done with `x` by now, and so it may be overwritten.
        x = x.to(self.dtype, copy=True)

        def compute() -> Tensor:
            bias = None if self.bias is None else self.bias.to(self.dtype)
            return F.linear(x, self.weight.to(self.dtype), bias)

        return Deferred.of(self, Form(x, self.dtype), compute)

    def compute(self, reason: str) -> None:
        """All at once, so that a later write to one reaches its views and nothing else."""
        if self.is_computed:
            return
        self.is_computed = True
        self.note(reason)
        with torch.enable_grad(), torch.autocast(self.weight.device.type, enabled=False):
            for reference in self.tensors:
                if (tensor := reference()) is not None:
                    tensor.value = tensor.compute()


@dataclass(frozen=True)
class Form:
    """`linear(x) * scale`, or with a `cap`, `tanh(linear(x) * scale) * cap`, as `dtype`."""

    x: Tensor
    dtype: torch.dtype
    scale: float = 1.0
    cap: float | None = None


class Deferred(Tensor):
    """Has the shape, the dtype and the device of the tensor that it stands for."""

    projection: Projection
    form: Form
    stand_in: Tensor  # A plain tensor that has those too, and one element of memory.
    compute: Callable[[], Tensor]
    value: Tensor

    @staticmethod
    def of(projection: Projection, form: Form, compute: Callable[[], Tensor]) -> "Deferred":
        shape = *form.x.shape[:-1], len(projection.weight)
        stand_in = form.x.new_empty((), dtype=form.dtype).expand(shape)
        own = stand_in.as_subclass(Deferred)
        own.projection, own.form, own.stand_in, own.compute = projection, form, stand_in, compute
        projection.tensors.append(weakref.ref(own))
        return own

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _QUESTIONS:
            return function(args[0].stand_in, *args[1:], **kwargs)
        projection = deferred_in((args, kwargs))[0].projection
        try:
            return _without_logits(function, args, kwargs)
        except NeedsLogits as need:
            if projection.is_dry_run:
                raise
            args, kwargs = computed((args, kwargs), str(need))
        return function(*args, **kwargs)


def deferred_in(tree: object) -> list[Deferred]:
    return [x for x in tree_leaves(tree) if isinstance(x, Deferred)]


def computed(tree: Any, reason: str) -> Any:
    """`tree`, with values in the place of what is deferred."""
    tensors = deferred_in(tree)
    for x in tensors:
        x.projection.compute(reason)
    return tree_map_only(Deferred, lambda x: x.value, tree) if tensors else tree


def _keeps_last_dim(index: object, ndim: int) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    if not parts or not all(type(x) in (int, slice) or x is ... for x in parts):
        return False
    reaches_it = ... in parts or len(parts) == ndim
    return not reaches_it or parts[-1] in (slice(None), ...)


def _form_after(function: Any, logits: Deferred, args: Any, kwargs: Any) -> Form | None:
    form, name, projection = logits.form, function.__name__, logits.projection
    x, dtype, cap = form.x, form.dtype, form.cap
    if "memory_format" in kwargs:
        return None
    if name in ("to", "float", "contiguous"):
        like = function(x.new_empty(0, dtype=dtype), *args, **kwargs)
        is_lossless = like.dtype in (dtype, math_dtype(dtype)) and like.device == x.device
        return replace(form, dtype=like.dtype) if is_lossless else None
    if name in ("view", "reshape", "flatten"):
        like = function(torch.empty(logits.shape, dtype=dtype, device="meta"), *args, **kwargs)
        if like.dtype is not dtype or like.shape[-1:] != logits.shape[-1:]:
            return None
        return replace(form, x=x.reshape(*like.shape[:-1], x.shape[-1]))
    if name == "__getitem__":
        return replace(form, x=x[args[0]]) if _keeps_last_dim(args[0], x.dim()) else None
    # The chunks would not round after each of the remaining ops.
    if projection.exact or kwargs:
        return None
    if name == "tanh" and cap is None:
        return replace(form, cap=1.0)
    if name in _POWERS and type(args[0]) in (int, float) and 0 < abs(args[0]) < math.inf:
        factor = args[0] ** _POWERS[name]
        if cap is None:
            return replace(form, scale=form.scale * factor)
        return replace(form, cap=cap * factor)
    return None


def _cross_entropy(
    logits: Deferred,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    form, projection = logits.form, logits.projection
    reduction = read_reduction(reduction, size_average, reduce)
    loss = Loss(ignore_index, reduction, label_smoothing, form.scale, form.cap)
    if not (form.x.numel() and can_take_labels(loss, form.x, logits.shape[-1], target, weight)):
        raise NeedsLogits("the loss does not take one label for each row")
    is_autocast = torch.is_autocast_enabled(form.x.device.type)
    dtype = math_dtype(form.dtype) if is_autocast else form.dtype
    if projection.is_dry_run:
        return target.new_empty(target.shape if reduction == "none" else (), dtype=dtype)
    projection.has_loss = True
    projection.note(None)
    given = form.x, projection.weight, projection.bias, target, weight
    return in_chunks(loss, projection.dtype, *given).to(dtype)


def _without_logits(function: Callable[..., Any], args: Any, kwargs: Any) -> Tensor:
    logits, *others = args or [None]
    is_alone = isinstance(logits, Deferred) and not deferred_in((others, kwargs))
    if is_alone and torch.is_grad_enabled() and not logits.projection.is_computed:
        if function is F.cross_entropy:
            return _cross_entropy(*args, **kwargs)
        if form := _form_after(function, logits, others, kwargs):
            return Deferred.of(
                logits.projection, form, lambda: function(logits.value, *others, **kwargs)
            )
    raise NeedsLogits(f"`{function.__name__.strip('_')}` reads them")
