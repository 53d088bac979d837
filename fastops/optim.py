"""Optimizers that drop in for PyTorch's, and take a few launches for any number of parameters."""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch.optim.optimizer import ParamsT

from fastops import _shards
from fastops._fuse.ir.stochastic_rounding import round_stochastically
from fastops._fuse.lists import ForEach
from fastops._grad_norm import are_plain, clipping_factor, sum_of_squares, widened

__all__ = ["AdamW"]

Setting = float | Tensor
# The parameters, their gradients, their steps, and their two or three averages.
_Lists = list[list[Tensor]]
# A device, and for sharded parameters how they are divided.
_Place = tuple[torch.device, _shards.Division | None]


def _bias_correction(beta: Setting, step: Tensor) -> Tensor:
    """`1 - beta ** step`, which as written would lose half of float32's digits."""
    log = beta.log() if isinstance(beta, Tensor) else math.log(beta) if beta else -math.inf
    return -torch.expm1(step * log)


def _add_scaled(x: Tensor, y: Tensor, factor: Setting) -> Tensor:
    wide = widened(y)
    return x.addcmul(wide, factor) if isinstance(factor, Tensor) else x.add(wide, alpha=factor)


@ForEach.quietly
def _adamw(
    param: Tensor,
    grad: Tensor,
    step: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    max_exp_avg_sq: Tensor | None = None,
    *,
    lr: Setting,
    beta1: Setting,
    beta2: Setting,
    eps: float,
    weight_decay: float,
    maximize: bool,
    grad_scale: Tensor | None,
    found_inf: Tensor | None,
    grad_norm: Tensor | None,
    max_grad_norm: float,
    seed: int | None,
) -> None:
    def store(old: Tensor, new: Tensor, own_seed: int | None = None) -> None:
        if seed is not None and own_seed is not None and old.dtype is torch.bfloat16:
            new = round_stochastically(new, count, seed + own_seed)
        old.copy_(new if found_inf is None else torch.where(found_inf != 0, widened(old), new))

    g = widened(grad)
    count = step.to(g.dtype) + 1
    if grad_scale is not None:
        g = g * (1 / grad_scale)
        store(grad, g)
    # The scalars are multiplied first, since in 16 bits each step for each element takes time.
    clip = 1 if grad_norm is None else clipping_factor(grad_norm, max_grad_norm)
    root = _bias_correction(beta2, count).sqrt()
    square = _add_scaled((g * (clip * (1 - beta2) ** 0.5)).square(), exp_avg_sq, beta2)
    mean = _add_scaled(g * (clip * (beta1 - 1 if maximize else 1 - beta1)), exp_avg, beta1)
    largest = square
    if max_exp_avg_sq is not None:
        largest = torch.maximum(widened(max_exp_avg_sq), square)
        store(max_exp_avg_sq, largest)
    change = mean / (largest.sqrt() + eps * root) * (-lr * root / _bias_correction(beta1, count))
    store(param, _add_scaled(change, param, 1 - lr * weight_decay), 0)
    store(exp_avg, mean)
    store(exp_avg_sq, square, 1)
    store(step, count)


def _on(device: torch.device, x: Any) -> Any:
    return x.reshape(()).to(device) if isinstance(x, Tensor) else x


def _setting_for(device: torch.device, setting: Any) -> Any:
    """As a float, if that takes no wait. One trace serves all floats, but not all NumPy numbers."""
    stays = isinstance(setting, Tensor) and (
        setting.requires_grad or not setting.is_cpu or device.type == "cpu"
    )
    return _on(device, setting) if stays else float(setting)


def _as_plain(x: Tensor, param: Tensor) -> Tensor:
    """A real tensor, with only this rank's elements."""
    if x.is_sparse:
        raise RuntimeError(
            "Adam does not support sparse gradients, please consider SparseAdam instead"
        )
    x = _shards.local_part(x, like=param) if _shards.is_distributed(x) else x
    return torch.view_as_real(x) if x.is_complex() else x


def _by_place(lists: _Lists) -> dict[_Place, _Lists]:
    if are_plain(lists[1]):
        return {(lists[1][0].device, None): lists}
    places: dict[_Place, _Lists] = {}
    for param, *others in zip(*lists, strict=True):
        own = places.setdefault((param.device, _shards.division_of(param)), [[] for _ in lists])
        for tensors, x in zip(own, (param, *others), strict=True):
            tensors.append(_as_plain(x, param))
        if _shards.is_distributed(param):  # Its local part has another version counter.
            torch.autograd.graph.increment_version(param)
    return places


class AdamW(torch.optim.AdamW):
    """`torch.optim.AdamW` in one pass over memory, with float32 arithmetic for 16-bit parameters.

    With `max_grad_norm`, a step uses the gradients that `clip_grad_norm_` would leave, over all
    groups, but does not write them. Their norm before clipping is then in `grad_norm`.
    `stochastic_rounding` keeps small updates of bfloat16 parameters from being rounded away.
    """

    grad_norm: Tensor | None = None

    def __init__(
        self,
        params: ParamsT,
        lr: Setting = 1e-3,
        betas: tuple[Setting, Setting] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        max_grad_norm: float | None = None,
        stochastic_rounding: bool = False,
    ) -> None:
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise ValueError(f"Invalid max_grad_norm value: {max_grad_norm}")
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            foreach=foreach,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
        )
        self.max_grad_norm, self.stochastic_rounding = max_grad_norm, stochastic_rounding
        self._seed = torch.initial_seed() % 2**23
        # As with `fused=True`, GradScaler then sets `grad_scale` and `found_inf`, and does not wait
        # for the GPU. Not always, since trainers refuse to clip for an optimizer that says this.
        if max_grad_norm is not None:
            self._step_supports_amp_scaling = True

    def __getstate__(self) -> dict[str, Any]:
        own = ("max_grad_norm", "stochastic_rounding", "_seed")
        return super().__getstate__() | {name: getattr(self, name) for name in own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for param, own in self.state.items():
            if isinstance(param, Tensor) and "step" in own:
                own["step"] = own["step"].to(param.device)

    def state_dict(self) -> dict[str, Any]:
        """As PyTorch's, which counts the steps on the CPU unless it is fused or capturable."""
        result = super().state_dict()
        groups = (x for x in result["param_groups"] if not (x["fused"] or x["capturable"]))
        for key in (key for group in groups for key in group["params"]):
            if "step" in (own := result["state"].get(key, ())):
                result["state"][key] = own | {"step": own["step"].cpu()}
        return result

    def _start_state(self, param: Tensor, averages: list[str]) -> dict[str, Tensor]:
        state: dict[str, Tensor] = self.state[param]
        state["step"] = torch.zeros((), dtype=torch.float32, device=param.device)
        state.update({name: torch.zeros_like(param) for name in averages})
        return state

    def _lists_of(self, group: dict[str, Any]) -> dict[_Place, _Lists]:
        averages = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"]]
        params, grads = group["params"], [x.grad for x in group["params"]]
        have_grads = [x is not None for x in grads]
        params, grads = list(compress(params, have_grads)), list(compress(grads, have_grads))
        known = self.state
        states = [known[x] or self._start_state(x, averages) for x in params]
        others = ([state[name] for state in states] for name in ("step", *averages))
        return _by_place([params, grads, *others])

    def _norm_of(self, groups: list[dict[_Place, _Lists]]) -> Tensor | None:
        grads: dict[_Place, list[Tensor]] = {}
        for places in groups:
            for place, lists in places.items():
                grads.setdefault(place, []).extend(lists[1])
        sums = [_shards.sum_over_ranks(sum_of_squares(x), how) for (_, how), x in grads.items()]
        if not sums:
            return None
        device, scale = sums[0].device, getattr(self, "grad_scale", None)
        norm = sum((x.to(device) for x in sums[1:]), sums[0]).sqrt()
        return norm if scale is None else norm / _on(device, scale)

    def _seed_for(self, group_number: int) -> int | None:
        if not self.stochastic_rounding:
            return None
        # Replicas must round alike, and ranks often have seeds of their own.
        has_ranks = torch.distributed.is_available() and torch.distributed.is_initialized()
        return (0 if has_ranks else self._seed) + 2 * group_number

    # torch.compile has its own view of an optimizer, in which `grad_norm` would never be set.
    @_disable_dynamo
    def _update(self) -> None:
        groups = [self._lists_of(group) for group in self.param_groups]
        self.grad_norm = None if self.max_grad_norm is None else self._norm_of(groups)
        scalars = {x: getattr(self, x, None) for x in ("grad_scale", "found_inf", "grad_norm")}
        for number, (group, places) in enumerate(zip(self.param_groups, groups, strict=True)):
            settings = {name: group[name] for name in ("lr", "eps", "weight_decay")}
            settings["beta1"], settings["beta2"] = group["betas"]
            for (device, _), lists in places.items():
                _adamw(
                    *lists,
                    **{name: _setting_for(device, x) for name, x in settings.items()},
                    **{name: _on(device, x) for name, x in scalars.items()},
                    maximize=group["maximize"],
                    max_grad_norm=self.max_grad_norm,
                    seed=self._seed_for(number),
                )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch.set_grad_enabled(self.defaults["differentiable"]):
            self._update()
        return loss
