"""Whether a trace holds for tensors of any shape, as that of an optimizer's step does."""

from fastops._fuse.trace.state import TraceState

# These do the same for any shape, unless they note otherwise. So a new op is safe until it is here.
_OPS = """
    abs absolute acos add addcdiv addcmul arccos arcsin arctan arctan2 asin atan atan2 bfloat16
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bool byte
    ceil char clamp clamp_max clamp_min clip clone copy cos data detach device div divide double
    element_size elu empty_like eq erf exp exp2 expit expm1 fill fix float floor floor_divide fmod
    full_like ge gelu greater greater_equal gt half hardsigmoid hardswish hardtanh int is_complex
    is_cpu is_cuda is_floating_point isfinite isinf isnan itemsize le leaky_relu lerp less
    less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor logit
    logsigmoid long lt masked_fill maximum minimum mish mul multiply nan_to_num ne neg negative
    new_tensor norm not_equal ones_like positive pow reciprocal relu relu6 remainder requires_grad
    round round_stochastically rsqrt rsub sgn short sigmoid sign silu sin softplus sqrt square sub
    subtract sum tan tanh tensor to true_divide trunc type type_as vector_norm where xlogy zero
    zeros_like
"""
_OPERATORS = "add and floordiv invert lshift mod mul or pos pow rshift sub truediv xor"
_BLIND = {
    *(form.format(name) for name in _OPS.split() for form in ("{}", "{}_", "__{}__")),
    *(f"__{form}{name}__" for name in _OPERATORS.split() for form in ("", "r", "i")),
}


def may_depend_on_shapes(state: TraceState) -> bool:
    names = [*state.op_names, *(name for _, name in state.tensor_attributes)]
    return state.uses_shapes or any(x.rpartition(".")[2] not in _BLIND for x in names)
