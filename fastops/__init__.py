"""Memory-bound CUDA ops that drop in for PyTorch's: clamps, copies, means, and fused ops."""

from fastops import nn, optim
from fastops._functions import explain, foreach, fuse
from fastops._grad_norm import clip_grad_norm_
from fastops._losses.drop_ins import cross_entropy, log_softmax, softmax
from fastops._losses.linear import linear_cross_entropy
from fastops._models.conversion import Conversion
from fastops._models.convert import convert, revert
from fastops._models.report import ConversionReport
from fastops._models.routing import disable, enable, enabled, is_enabled
from fastops._norms import batch_norm, group_norm, layer_norm, rms_norm
from fastops._observe import Call, FallbackError, launch_limits, record, strict
from fastops._ops.activations import hardsigmoid, hardswish, hardtanh, hardtanh_, relu, relu6, relu_
from fastops._ops.clamp import clamp, clamp_, clamp_max, clamp_min, clip
from fastops._ops.copy import clone, contiguous, copy, copy_
from fastops._ops.fused_means import clamp_mean, masked_mean
from fastops._ops.reduce import mean, sum
from fastops._ops.scale_clamp import scale_clamp
from fastops._ops.swiglu import clamped_swiglu
from fastops._specialize.switch import specialize

__version__ = "0.1.0"

__all__ = [
    "Call",
    "ConversionReport",
    "FallbackError",
    "batch_norm",
    "clamp",
    "clamp_",
    "clamp_max",
    "clamp_mean",
    "clamp_min",
    "clamped_swiglu",
    "clip",
    "clip_grad_norm_",
    "clone",
    "contiguous",
    "convert",
    "copy",
    "copy_",
    "cross_entropy",
    "disable",
    "enable",
    "enabled",
    "explain",
    "foreach",
    "fuse",
    "group_norm",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "is_enabled",
    "launch_limits",
    "layer_norm",
    "linear_cross_entropy",
    "log_softmax",
    "masked_mean",
    "mean",
    "nn",
    "optim",
    "record",
    "relu",
    "relu6",
    "relu_",
    "revert",
    "rms_norm",
    "scale_clamp",
    "softmax",
    "specialize",
    "strict",
    "sum",
]

# What pickles of format 2 call a Conversion.
FusedClass = Conversion

# Pickles name a function by its module, and must keep loading when the private files move.
for _name in {*__all__, "Conversion"} - {"nn", "optim"}:
    globals()[_name].__module__ = __name__
