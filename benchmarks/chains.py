"""Chains as people write them in plain torch, to benchmark `fuse` on."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import layers
from benchmarks.operands import full_label


def tanh_gelu(x: Tensor) -> Tensor:
    return (
        0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
    )


def quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def geglu(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, -1)
    return value * F.gelu(gate)


def soft_cap(x: Tensor) -> Tensor:
    return torch.tanh(x / 30.0) * 30.0


def scaled_residual(skip: Tensor, x: Tensor, gamma: Tensor) -> Tensor:
    return skip + x * gamma


def modulate(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return x * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)


def excite(x: Tensor, gate: Tensor) -> Tensor:
    return x * F.hardsigmoid(gate)


def frozen_norm_relu6(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    scale = weight * (var + 1e-5).rsqrt()
    return F.relu6(x * scale[:, None, None] + (bias - mean * scale)[:, None, None])


def normalize_image(x: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return ((x / 255 - mean) / std).to(torch.bfloat16)


def fake_quantize(x: Tensor, scale: Tensor) -> Tensor:
    return x + ((x / scale).round().clamp(-127, 127) * scale - x).detach()


def adamw(p: Tensor, g: Tensor, m: Tensor, v: Tensor) -> Tensor:
    m.lerp_(g, 0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    return p.mul_(0.9999).addcdiv_(m, v.sqrt() / 0.9 + 1e-8, value=-1e-3)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + torch.cat((-x[..., half:], x[..., :half]), -1) * sin


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def builtin_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def add_rms_norm(x: Tensor, skip: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + skip
    return rms_norm(total, weight), total


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / 448
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def unit_rows(x: Tensor) -> Tensor:
    return x / x.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-12)


def clipped_policy_loss(logp: Tensor, old: Tensor, advantage: Tensor, mask: Tensor) -> Tensor:
    ratio = (logp - old).exp()
    loss = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return (loss * mask).mean()


def residual_relu(x: Tensor, skip: Tensor) -> Tensor:
    return torch.relu(x + skip)


def squared_relu(x: Tensor) -> Tensor:
    return F.relu(x).square()


def mask_scores(scores: Tensor, mask: Tensor) -> Tensor:
    return (scores * 0.125).masked_fill(mask, -1e4)


def gru_gates(gates: Tensor, state: Tensor) -> Tensor:
    update, reset, candidate = gates.chunk(3, -1)
    return torch.lerp(state, torch.tanh(candidate * reset.sigmoid()), update.sigmoid())


def diffusion_step(x: Tensor, plain: Tensor, guided: Tensor, alpha: Tensor) -> Tensor:
    noise = plain + 7.5 * (guided - plain)
    return ((x - (1 - alpha).sqrt() * noise) * alpha.rsqrt()).clamp(-1, 1)


def huber(x: Tensor, target: Tensor) -> Tensor:
    error = (x - target).abs()
    return torch.where(error < 1, 0.5 * error * error, error - 0.5)


def to_float8(x: Tensor, scale: Tensor) -> Tensor:
    return (x.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)


def moving_average(average: Tensor, x: Tensor) -> Tensor:
    return average.mul_(0.999).add_(x, alpha=0.001)


def gemma_norm(x: Tensor, weight: Tensor) -> Tensor:
    h = x.float()
    h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)
    return (h * (1.0 + weight.float())).type_as(x)


def add_layer_norm(x: Tensor, skip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x + skip, weight.shape, weight, bias)


def adaptive_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return modulate(F.layer_norm(x, x.shape[-1:]), scale, shift)


def channel_norm(x: Tensor) -> Tensor:
    centered = x - x.mean(1, keepdim=True)
    return centered / torch.sqrt(centered.pow(2).mean(1, keepdim=True) + 1e-6)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    return mask_scores(scores, mask).softmax(-1)


def log_probabilities(logits: Tensor) -> Tensor:
    return (logits / 0.7).log_softmax(-1)


def swiglu_to_float8(gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return quantize_rows(swiglu(gate, up).unflatten(-1, (-1, 128)))


def squared_error(x: Tensor, target: Tensor) -> Tensor:
    return (x - target).square().mean()


def pooled(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask).sum(1) / mask.sum(1).clamp(min=1)


LABELS: dict[Callable[..., Any], str] = {
    tanh_gelu: "GELU by tanh",
    quick_gelu: "Quick GELU",
    swiglu: "SwiGLU",
    geglu: "GEGLU",
    soft_cap: "Soft cap",
    scaled_residual: "Scaled residual",
    modulate: "Scale and shift per sample",
    excite: "Channel gate",
    frozen_norm_relu6: "Frozen batch norm and relu6",
    normalize_image: "Normalise images",
    fake_quantize: "Fake quantisation",
    adamw: "AdamW update",
    rope: "Rotary embedding",
    rms_norm: "RMSNorm",
    add_rms_norm: "Residual and RMSNorm",
    quantize_rows: "Quantise rows to float8",
    unit_rows: "Rows to unit length",
    clipped_policy_loss: "Clipped policy loss",
    residual_relu: "Residual and ReLU",
    squared_relu: "Squared ReLU",
    mask_scores: "Scale and mask scores",
    gru_gates: "GRU gates",
    diffusion_step: "Guided diffusion step",
    huber: "Huber loss per element",
    to_float8: "Scale columns to float8",
    moving_average: "Moving average of weights",
    gemma_norm: "Gemma's RMSNorm",
    add_layer_norm: "Residual and LayerNorm",
    adaptive_norm: "Adaptive LayerNorm",
    channel_norm: "Norm over channels",
    masked_softmax: "Masked softmax",
    log_probabilities: "Log softmax over a vocabulary",
    swiglu_to_float8: "SwiGLU to float8 blocks",
    squared_error: "Mean squared error",
    pooled: "Masked mean over tokens",
    **layers.LABELS,
}


@dataclass(frozen=True)
class Chain:
    """Backward is timed too if `trains` names any inputs. It then reads `rereads` again."""

    function: Callable[..., Any]
    setup: str
    trains: str = ""
    rereads: str = ""
    passes: int = 0  # If given, the stream time is that of so many times the first input's bytes.
    reorders: bool = False  # Whether its products have another order than in PyTorch's kernel.

    def __str__(self) -> str:
        return f"{self.function.__name__}{'.backward()' if self.trains else ''}: {self.setup}"

    def heading(self, group: str) -> dict[str, str]:
        """What a result says of its chain."""
        work = LABELS[self.function]
        work += " in channels_last" if "cl=1" in self.setup else ""
        work += ", recording a gradient" if "requires_grad" in self.setup else ""
        label = full_label(work, self.setup, bool(self.trains))
        return {"group": group, "case": str(self), "label": label}


ROPE = "x=R(bf16,8,2048,32,128).transpose(1,2); cos=R(bf16,2048,128); sin=R(bf16,2048,128)"
NORM = "weight=R(bf16,{0}); bias=R(bf16,{0}); mean=R(bf16,{0}); var=R(bf16,{0}).abs()"
GATE = "gate=R(bf16,8192,5632); up=R(bf16,8192,5632)"
LAYER_SCALE = "skip=R(f32,128,197,768); x=R(bf16,128,197,768); gamma=R(f32,768)"
MODULATION = "x=R(bf16,32,1024,1152); scale=R(bf16,32,1152); shift=R(bf16,32,1152)"
POLICY = (
    "logp=R(f32,2048,8192)/20; old=R(f32,2048,8192)/20; advantage=R(f32,2048,1); "
    "mask=R(f32,2048,8192)>0"
)
LOGITS = "x=R(bf16,{0},{1}); y=Y({0},{1})".format
STATISTICS = "; w=R(f32,{0}); b=R(f32,{0}); mean=R(f32,{0}); var=R(f32,{0}).abs()".format
AFFINE = "; w=R(bf16,{0}); b=R(bf16,{0})".format

# fmt: off
CHAINS = {
    "chains": [
        Chain(tanh_gelu, "x=R(bf16,16384,3072)"),
        Chain(tanh_gelu, "x=R(bf16,16384,3072)", "x", "x"),
        Chain(tanh_gelu, "x=R(f32,8191,3071)"),
        Chain(quick_gelu, "x=R(f16,64,257,4096)"),
        Chain(swiglu, GATE),
        Chain(swiglu, GATE, "gate up", "gate up"),
        Chain(geglu, "x=R(f16,4,4096,5120)", "x", "x"),
        Chain(soft_cap, "x=R(bf16,1024,50257)"),
        Chain(modulate, MODULATION),
        Chain(frozen_norm_relu6, "x=R(bf16,128,96,56,56,cl=1); " + NORM.format(96)),
        Chain(frozen_norm_relu6, "x=R(bf16,512,1280,7,7); " + NORM.format(1280)),
        Chain(normalize_image, "x=R(u8,256,224,224,3); mean=R(f32,3); std=R(f32,3)"),
        Chain(fake_quantize, "x=R(f32,11008,4096); scale=R(f32,11008,1).abs()/50+.01"),
        Chain(adamw, "p=R(f32,2**25); g=R(f32,2**25); m=R(f32,2**25); v=R(f32,2**25).abs()"),
        Chain(rope, ROPE),
        Chain(rope, ROPE, "x"),
    ],
    "more_chains": [
        Chain(residual_relu, "x=R(f16,128,256,28,28,cl=1); skip=x+1", "x skip"),
        Chain(squared_relu, "x=R(bf16,12000,4100)", "x", "x"),
        Chain(mask_scores, "scores=R(bf16,8,16,640,640); mask=R(f32,8,1,640,640)>0"),
        Chain(gru_gates, "gates=R(f32,8192,3072); state=R(f32,8192,1024)",
              "gates state", "gates state"),
        Chain(diffusion_step,
              "x=R(f16,64,16,128,128); plain=x+1; guided=x-1; alpha=R(f16,64,1,1,1).sigmoid()"),
        Chain(huber, "x=R(f32,2**24+1)[1:]; target=R(f32,2**24)", "x", "x"),
        Chain(to_float8, "x=R(bf16,16384,4096); scale=R(f32,4096)"),
        Chain(moving_average, "average=R(f32,3001,7001); x=R(bf16,3001,7001)"),
        Chain(excite, "x=R(bf16,256,672,14,14); gate=R(bf16,256,672,1,1)"),
        Chain(scaled_residual, LAYER_SCALE),
        Chain(rope, "x=R(f16,4,3000,40,80); cos=R(f16,3000,1,80); sin=R(f16,3000,1,80)"),
    ],
    "summing_chains": [
        Chain(scaled_residual, LAYER_SCALE, "x gamma", "x"),
        Chain(modulate, MODULATION, "x scale shift", "x"),
        Chain(excite, "x=R(bf16,256,672,14,14,cl=1); gate=R(bf16,256,672,1,1)", "x gate", "x"),
        Chain(rms_norm, "x=R(bf16,16384,4096); weight=R(bf16,4096)"),
        Chain(rms_norm, "x=R(bf16,16384,4096); weight=R(bf16,4096)", "x weight", "x"),
        Chain(rms_norm, "x=R(bf16,8,2048,32,128); weight=R(bf16,128)", "x weight", "x"),
        Chain(add_rms_norm, "x=R(bf16,16384,2880); skip=R(bf16,16384,2880); weight=R(bf16,2880)"),
        Chain(quantize_rows, "x=R(bf16,16384,7168)"),
        Chain(unit_rows, "x=R(f32,100000,384)"),
        Chain(clipped_policy_loss, POLICY, "logp", "logp old mask"),
    ],
    "more_summing_chains": [
        Chain(gemma_norm, "x=R(bf16,8,2048,2304); weight=R(bf16,2304)", "x weight", "x"),
        Chain(add_layer_norm, "x=R(f16,256,197,768); skip=x+1; weight=R(f16,768); bias=R(f16,768)",
              "x weight bias", "x"),
        Chain(adaptive_norm, MODULATION, "x scale shift", "x"),
        Chain(channel_norm, "x=R(f32,64,96,56,56,cl=1)"),
        Chain(masked_softmax, "scores=R(bf16,8,16,640,640); mask=R(f32,8,1,640,640)>0",
              "scores", "scores"),
        Chain(log_probabilities, "logits=R(bf16,1024,50257)"),
        Chain(swiglu_to_float8, GATE),
        Chain(squared_error, "x=R(f32,64,3,512,512); target=x*2"),
        Chain(pooled, "x=R(f32,96,347,1024); mask=R(f32,96,347,1)>0"),
        Chain(excite, "x=R(bf16,256,672,14,14); gate=R(bf16,256,672,1,1)", "x gate", "x"),
    ],
    "losses": [
        Chain(layers.cross_entropy, LOGITS(4096, 128256), "x", "x"),
        Chain(layers.cross_entropy, LOGITS(8192, 50257), "x", "x"),
        Chain(layers.capped_cross_entropy, LOGITS(2048, 256000), "x", "x"),
        Chain(layers.token_log_probs, LOGITS(4096, 151936)),
        Chain(layers.softmax, "x=R(bf16,1024,50257)"),
    ],
    "more_losses": [
        Chain(layers.cross_entropy, LOGITS(65536, 1000), "x", "x"),
        Chain(layers.cross_entropy, LOGITS(16384, 8191), "x", "x"),
        Chain(layers.cross_entropy, LOGITS(300, 262144), "x", "x"),
        Chain(layers.smoothed_cross_entropy, LOGITS(4096, 32000), "x", "x"),
        Chain(layers.with_z_loss, LOGITS(2048, 100352), "x", "x"),
        Chain(layers.entropy, "x=R(bf16,2048,151936)"),
        Chain(layers.distillation, "x=R(bf16,2048,49152); teacher=R(bf16,2048,49152)",
              "x", "x teacher"),
        Chain(layers.softmax, "x=R(f32,512,131072)"),
    ],
    "norms": [
        Chain(layers.batch_norm_relu, "x=R(bf16,128,256,56,56,cl=1)" + STATISTICS(256),
              "x w b", passes=8),
        Chain(layers.batch_norm_residual, "x=R(bf16,256,1024,14,14,cl=1); skip=x+1"
              + STATISTICS(1024), "x skip w b", passes=10),
        Chain(layers.batch_norm_silu, "x=R(bf16,256,672,14,14)" + STATISTICS(672),
              "x w b", passes=8),
        Chain(layers.group_norm_silu, "x=R(bf16,64,128,64,64)" + AFFINE(128), "x w b", passes=8),
        Chain(layers.group_norm_silu, "x=R(bf16,1,128,20,256,256)" + AFFINE(128), passes=3),
    ],
    "dropout_chains": [
        Chain(layers.dropout_add_norm, "x=R(bf16,64,512,768); skip=x+1" + AFFINE(768),
              "x skip w b", passes=8),
        Chain(layers.dropout_add_norm, "x=R(bf16,16,1024,1024); skip=x+1" + AFFINE(1024),
              "x skip w b", passes=8),
        Chain(layers.dropout_add, "x=R(f32,8,1024,1600); skip=x+1", "x", passes=5),
        Chain(layers.gelu_dropout, "x=R(bf16,128,197,3072)", "x", "x"),
        Chain(layers.softmax_dropout, "x=R(bf16,32,12,512,512)", "x", "x"),
    ],
}

# About 128 MiB each, forward and then with backward.
NORM_WIDTHS = [32, 49, 64, 80, 128, 256, 384, 768, 1001, 1024, 2048, 2880, 4095, 4096, 8192, 16384]
CHAINS["norm_widths"] = [
    Chain(rms_norm, f"x=R(bf16,{2**26 // width},{width}); weight=R(bf16,{width})", *backward)
    for backward in [("", ""), ("x weight", "x")]
    for width in NORM_WIDTHS
]


def random_norm(rng: random.Random) -> Chain:
    """Of 16 to 128 million elements, with backward."""
    functions: list[Callable[..., Tensor]] = [layers.batch_norm_relu, layers.batch_norm_silu,
                                              layers.batch_norm_residual, layers.group_norm_silu]
    function = rng.choice(functions)
    is_grouped = function is layers.group_norm_silu
    while True:
        channels = rng.choice([32, 128, 320, 512, 1280] if is_grouped else
                              [3, 24, 40, 58, 64, 116, 144, 256, 672, 1000, 2048, 4096])
        side = rng.choice([7, 8, 14, 16, 19, 28, 32, 56, 64, 75, 112, 256])
        batch = round(2 ** rng.uniform(24, 27) / (channels * side**2))
        if 2 <= batch <= 512:
            break
    dtype = rng.choice(["bf16", "bf16", "f16", "f32"])
    setup = f"x=R({dtype},{batch},{channels},{side},{side}{rng.choice(['', ',cl=1'])})"
    if is_grouped:
        return Chain(function, setup + AFFINE(channels).replace("bf16", dtype), "x w b", passes=8)
    if function is layers.batch_norm_residual:
        return Chain(function, f"{setup}; skip=x+1{STATISTICS(channels)}", "x skip w b", passes=10)
    return Chain(function, setup + STATISTICS(channels), "x w b", passes=8)


CHAINS["random_norms"] = [random_norm(random.Random(seed)) for seed in range(32)]

CHAINS["small_norms"] = [
    Chain(layers.frozen_norm_relu, "x=R(f32,1,64,112,112)" + STATISTICS(64), passes=2,
          reorders=True),
    Chain(layers.frozen_norm_relu, "x=R(f32,1,512,7,7)" + STATISTICS(512), passes=2,
          reorders=True),
    Chain(layers.frozen_norm_relu, "x=R(f16,1,256,56,56,cl=1)" + STATISTICS(256), passes=2),
    Chain(layers.frozen_norm_relu, "x=R(bf16,1,1024,14,14,cl=1)" + STATISTICS(1024), passes=2),
    Chain(layers.frozen_norm_relu, "x=R(f32,16,256,28,28)" + STATISTICS(256), passes=2,
          reorders=True),
    Chain(layers.group_norm_silu, "x=R(bf16,1,320,64,64)" + AFFINE(320), passes=3),
    Chain(layers.group_norm_silu, "x=R(bf16,1,1280,8,8)" + AFFINE(1280), passes=3),
    Chain(layers.group_norm_silu, "x=R(bf16,2,640,32,32)" + AFFINE(640), "x w b", passes=8),
    Chain(layers.group_norm_silu, "x=R(bf16,2,128,16,16)" + AFFINE(128), "x w b", passes=8),
    Chain(layers.batch_norm_relu, "x=R(f32,256,512)" + STATISTICS(512), "x w b", passes=8),
    Chain(layers.batch_norm_relu, "x=R(f32,8,512,7,7)" + STATISTICS(512), "x w b", passes=8),
    Chain(layers.batch_norm_relu, "x=R(bf16,8,128,28,28,cl=1)" + STATISTICS(128), "x w b",
          passes=8),
    Chain(layers.batch_norm_silu, "x=R(f32,128,64,32,32)" + STATISTICS(64), "x w b", passes=8),
]

# Timed on the host.
SMALL_CHAINS = [
    Chain(tanh_gelu, "x=R(bf16,8,512)"),
    Chain(tanh_gelu, "x=R(bf16,8,512).requires_grad_()"),
    Chain(swiglu, "gate=R(bf16,8,512); up=R(bf16,8,512)"),
    Chain(rope, "x=R(bf16,2,3,8,64).transpose(1,2); cos=R(bf16,3,64); sin=R(bf16,3,64)"),
    Chain(rms_norm, "x=R(bf16,8,512); weight=R(bf16,512)"),
    Chain(adamw, "p=R(f32,4096); g=R(f32,4096); m=R(f32,4096); v=R(f32,4096).abs()"),
]
# fmt: on
