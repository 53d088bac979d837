"""The layers that a training step spends most of its time in, besides its matrix products."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def cross_entropy(x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(x.float(), y)


def capped_cross_entropy(x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy((torch.tanh(x / 30) * 30).float(), y)


def token_log_probs(x: Tensor, y: Tensor) -> Tensor:
    return (x.float() / 0.7).log_softmax(-1).gather(-1, y[:, None])


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def smoothed_cross_entropy(x: Tensor, y: Tensor) -> Tensor:
    return F.cross_entropy(x.float(), y, label_smoothing=0.1)


def with_z_loss(x: Tensor, y: Tensor) -> Tensor:
    logits = x.float()
    return F.cross_entropy(logits, y) + 1e-4 * logits.logsumexp(-1).square().mean()


def entropy(x: Tensor) -> Tensor:
    log_probs = x.float().log_softmax(-1)
    return -(log_probs.exp() * log_probs).sum(-1)


def distillation(x: Tensor, teacher: Tensor) -> Tensor:
    ours, theirs = (x.float() / 2).log_softmax(-1), (teacher.float() / 2).log_softmax(-1)
    return F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


def batch_norm_relu(x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return F.relu(F.batch_norm(x, mean, var, w, b, True))


def frozen_norm_relu(x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return F.relu(F.batch_norm(x, mean, var, w, b))


def batch_norm_silu(x: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return F.silu(F.batch_norm(x, mean, var, w, b, True))


def batch_norm_residual(
    x: Tensor, skip: Tensor, w: Tensor, b: Tensor, mean: Tensor, var: Tensor
) -> Tensor:
    return F.relu(F.batch_norm(x, mean, var, w, b, True) + skip)


def group_norm_silu(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.silu(F.group_norm(x, 32, w, b))


def dropout_add_norm(x: Tensor, skip: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.layer_norm(F.dropout(x, 0.1) + skip, x.shape[-1:], w, b)


def dropout_add(x: Tensor, skip: Tensor) -> Tensor:
    return F.dropout(x, 0.1) + skip


def gelu_dropout(x: Tensor) -> Tensor:
    return F.dropout(F.gelu(x), 0.1)


def softmax_dropout(x: Tensor) -> Tensor:
    return F.dropout((x * 0.125).softmax(-1), 0.1)


LABELS: dict[Callable[..., Tensor], str] = {
    cross_entropy: "Cross-entropy",
    capped_cross_entropy: "Cross-entropy with a soft cap",
    token_log_probs: "Log-probabilities of tokens",
    softmax: "Softmax",
    smoothed_cross_entropy: "Cross-entropy with label smoothing",
    with_z_loss: "Cross-entropy with a z-loss",
    entropy: "Entropy",
    distillation: "Distillation",
    batch_norm_relu: "Batch norm and ReLU",
    frozen_norm_relu: "Batch norm in evaluation and ReLU",
    batch_norm_silu: "Batch norm and SiLU",
    batch_norm_residual: "Batch norm, residual and ReLU",
    group_norm_silu: "Group norm and SiLU",
    dropout_add_norm: "Dropout, residual and LayerNorm",
    dropout_add: "Dropout and residual",
    gelu_dropout: "GELU and dropout",
    softmax_dropout: "Scaled softmax and dropout",
}
