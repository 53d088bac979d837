"""The computation that one run of backward is."""

from collections.abc import Hashable
from itertools import compress
from typing import NamedTuple

import torch

from fastops._fuse.autodiff.derivatives import differentiate
from fastops._fuse.ir import graph, strides
from fastops._fuse.ir.computation import Computation, Input, Output

_ADDEND_DTYPES = (None, torch.float16, torch.bfloat16)  # By AddendDType.


class Request(NamedTuple):
    """A byte for each flag. csrc/torch/fuse/binding.h says what they mean."""

    runs: bytes
    has_gradient: bytes
    addend_counts: bytes
    addend_dtypes: bytes
    is_needed: bytes
    is_tracked: bytes


def backward_of(forward: Computation, request: Request) -> Computation:
    """Its results are the gradients of `forward.edges`."""
    grad_fns = list(compress(forward.grad_fns, request.runs))
    inputs = [Input(x.node, x.order, False, x.bit_strides) for fn in grad_fns for x in fn.saved]
    outputs = list(compress((y for fn in grad_fns for y in fn.outputs), request.has_gradient))
    counts = zip(forward.edges, request.addend_counts, strict=True)
    seeded = [*outputs, *(x for x, count in counts for _ in range(count))]
    given = [None] * len(outputs) + [_ADDEND_DTYPES[code] for code in request.addend_dtypes]
    incoming = [
        Input(graph.incoming_gradient(y.node, dtype), y.order, False)
        for y, dtype in zip(seeded, given, strict=True)
    ]
    inputs += incoming
    for own, flag in zip(inputs, request.is_tracked, strict=True):
        own.is_tracked = bool(flag)

    # A gradient flows through the results whose nodes run, and stops at the others.
    running = {fn.outputs[0] for fn in grad_fns}
    wanted = [x for x in compress(forward.edges, request.is_needed) if x not in running]
    grads = differentiate(
        forward,
        [(y.node, x.node) for y, x in zip(seeded, incoming, strict=True)],
        [x.node for x in wanted],
        {y.node for y in forward.outputs if y.feeds_others and y not in running},
    )
    backward = Computation(forward.device, inputs, [], [])
    passed_on = {graph.widen(x.node): x for x in incoming}
    # What was overwritten gets zeros from PyTorch, and not None.
    overwritten = {y.into for y in outputs}
    # The terms of a sum share one tensor, as they do in PyTorch.
    made: dict[Hashable, Output] = {}
    # As in PyTorch, the gradient of a contiguous copy is contiguous.
    copied = set(forward.history(*(x for x in forward.computed() if x.is_contiguous_copy)))
    for x in forward.edges:
        dtype, shape, grad = x.node.dtype, x.node.shape, grads.get(x.node)
        if x not in wanted or (x.node not in grads and x not in overwritten):
            backward.results.append(None)
        elif grad in passed_on and passed_on[grad].node.dtype is dtype:
            backward.results.append(passed_on[grad])
        else:
            order = range(len(shape))[::-1] if x.node in copied else x.order
            key = grad or x, dtype, tuple(order)
            if key not in made:
                node = graph.downcast(grad, dtype) if grad else graph.constant(0, dtype, shape)
                made[key] = Output(node, strides.dense(shape, order), False)
                backward.outputs.append(made[key])
            backward.results.append(made[key])
    active = backward.depending_on(x.node for x in inputs if x.is_tracked)
    for output in backward.outputs:
        output.is_tracked = output.node in active
    return backward
