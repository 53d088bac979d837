"""The autograd node of each result, and what forward saves for it."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import torch

from fastops._fuse.autodiff.derivatives import differentiate
from fastops._fuse.autodiff.min_cut import cheapest_cut
from fastops._fuse.ir import graph
from fastops._fuse.ir.computation import Computation, GradFn, Input, Output
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.prims import Constant, ReduceOp, View
from fastops._fuse.ir.symbols import Symbol, value_of
from fastops._fuse.ir.toposort import in_order

# What saving a bit costs. These only break ties between equal sizes: an input or an output exists
# anyway, and a copy of either loses no precision, where an intermediate of 16 bits would.
_INPUT_COST, _OUTPUT_COST, _COPY_COST, _EXTRA_COST = 1600, 1650, 1700, 1800
# Recomputing a reduction costs as much as saving this many bits for each of its terms.
_REDUCTION_BITS = 128
_MIN_BROADCAST = 64  # A node counts as broadcast if the largest tensor is this many times its size.


def _bits_of(node: Node, width: int) -> int:
    # The choice also serves later calls, where a size of 1 may have grown.
    sizes = (max(value_of(size), 2) if isinstance(size, Symbol) else size for size in node.shape)
    return int(math.prod(sizes) * width + 1)


def _is_packed(node: Node, forward: Computation) -> bool:
    """Bits that are broadcast would be read one by one, and their bytes are too few to matter."""
    if node.dtype is not torch.bool:
        return False
    tensors: list[Input | Output] = [*forward.inputs, *forward.outputs]
    return _bits_of(node, _MIN_BROADCAST) > max(_bits_of(x.node, 1) for x in tensors)


def _steps_past_reductions(nodes: Iterable[Node]) -> dict[Node, int]:
    """For what is made from reductions alone, such as the `rsqrt` of a mean."""
    steps: dict[Node, int] = {}
    for node in nodes:
        args = [arg for arg in node.args if not isinstance(arg.op, Constant)]
        if node.is_reduction:
            steps[node] = 0
        elif args and not isinstance(node.op, View) and all(arg in steps for arg in args):
            steps[node] = max(steps[arg] for arg in args) + 1
    return steps


class _Gradients:
    """Of one result, and of the saved `intermediates` that are outputs of its node too."""

    def __init__(self, forward: Computation, y: Output, intermediates: Iterable[Node] = ()) -> None:
        self.result = y
        seeds = [(x, graph.incoming_gradient(x)) for x in (y.node, *intermediates)]
        self.seeds = [seed for _, seed in seeds]
        others = [x for x in forward.outputs if x.feeds_others and x is not y]
        targets: list[Input | Output] = [*(x for x in forward.inputs if x.is_tracked), *others]
        self.by_node = differentiate(
            forward, seeds, [x.node for x in targets], {x.node for x in others}
        )
        self.edges = [x for x in targets if x.node in self.by_node]
        self.outputs = [grad for x in self.edges if (grad := self.by_node[x.node])]
        self._history = set(forward.history(y.node))

    def reads(self, cut: Collection[Node]) -> set[Node]:
        return set(in_order(self.outputs, lambda x: () if x in cut else x.args))

    def depends_on(self, cut: Collection[Node]) -> set[Node]:
        """What a second derivative would flow to."""
        return set(in_order(self.outputs, lambda x: () if x in cut else x.differentiable_args()))

    def may_refer_to(self, x: Input | Output) -> bool:
        """Only where eager's backward does. Otherwise the caller is free to overwrite it."""
        return x.saved_by is None or not self._history.isdisjoint(x.saved_by)


def _never_recomputed(forward: Computation, gradients: Sequence[_Gradients]) -> set[Node]:
    """The results that a second derivative goes through. A recomputed one has no autograd node."""
    feeding = {y.node for y in forward.outputs if y.feeds_others}
    return feeding and feeding & {node for x in gradients for node in x.depends_on(())}


def _cut(
    forward: Computation,
    gradients: Sequence[_Gradients],
    at_hand: dict[Node, Input | Output],
    active: set[Node],
) -> list[Node]:
    """The fewest bytes from which backward can recompute what it needs, elementwise."""
    leaves = forward.leaves
    later = {seed for x in gradients for seed in x.seeds}  # What only backward can compute.
    needed: dict[Node, None] = {}
    nodes = forward.nodes(grad for x in gradients for grad in x.outputs)
    for node in nodes:
        if node not in leaves and not later.isdisjoint(node.args):
            later.add(node)
            needed |= {arg: None for arg in node.args if arg not in later}

    in_turn = forward.computed()
    computed = {x for x in in_turn if not (x.is_reduction and x.reduce.must_match)}
    progress = _steps_past_reductions(in_turn)
    differentiated = {node for x in gradients for node, grad in x.by_node.items() if grad}

    # What follows a batch norm is as a rule a convolution, which keeps its input anyway. So that
    # costs no memory, where bits would.
    keeps_outputs = any(x.sums_by_channel for x in in_turn)

    def cost_of(node: Node) -> float:
        width, tensor = node.dtype.itemsize * 8, at_hand.get(node)
        if tensor and any(x.may_refer_to(tensor) for x in gradients):
            is_kept = keeps_outputs and node not in leaves
            width = 1 if is_kept or tensor.bit_strides is not None else width
            return _bits_of(node, width) * (_INPUT_COST if node in leaves else _OUTPUT_COST)
        if _is_packed(node, forward):
            return _bits_of(node, 1) * _EXTRA_COST
        if node.is_contiguous_copy:
            return _bits_of(node, width) * (_INPUT_COST - 1)
        if tensor or node in leaves:
            return _bits_of(node, width) * _COPY_COST
        # Double backward goes on from a saved value, so the first must have differentiated it too.
        can_go_on = node in computed and (node not in active or node in differentiated)
        # Of statistics with equal sizes, the latest leaves the least to do again.
        cost = _EXTRA_COST - min(progress.get(node, 0), _EXTRA_COST - _COPY_COST - 1)
        return _bits_of(node, width) * cost if can_go_on else math.inf

    sources = {
        x: _bits_of(x.args[0], _REDUCTION_BITS) * _EXTRA_COST for x in computed if x.is_reduction
    } | dict.fromkeys([*leaves, *_never_recomputed(forward, gradients)], math.inf)
    return cheapest_cut({x: cost_of(x) for x in nodes if x not in later}, sources, needed)


def _grad_fn(
    forward: Computation,
    gradients: _Gradients,
    saved: dict[Node, Input | Output],
    tracked: dict[Node, Output],
) -> GradFn:
    """`tracked` has the saved intermediates that a gradient could flow back from."""
    intermediates: list[Node] = []
    while True:
        depends_on = gradients.depends_on(saved)
        new = [x for x in tracked if x in depends_on and x not in intermediates]
        intermediates += new
        # One of them may lie beyond another result, where this node's own gradient does not go.
        if not new or len(forward.tracked_outputs()) == 1:
            break
        gradients = _Gradients(forward, gradients.result, intermediates)
    reads = gradients.reads(saved)
    outputs = [gradients.result, *(tracked[x] for x in intermediates)]
    return GradFn(outputs, gradients.edges, [x for node, x in saved.items() if node in reads])


def with_grad_fns(forward: Computation) -> Computation:
    """Also adds the outputs that exist only to be saved."""
    if not (results := forward.tracked_outputs()):
        return forward
    place = {node: i for i, node in enumerate(forward.computed())}
    results.sort(key=lambda y: place.get(y.node, -1))
    gradients = [_Gradients(forward, y) for y in results]
    active = forward.depending_on(x.node for x in forward.tracked_inputs())
    overwritten = {output.into for output in forward.outputs}
    stored = [y for y in forward.outputs if not (y.into or y.is_assertion)]
    at_hand: dict[Node, Input | Output] = {
        **{y.node: y for y in stored if y.is_tracked == (y.node in active)},
        **{x.node: x for x in forward.inputs if x not in overwritten},
    }
    cut = dict.fromkeys(_cut(forward, gradients, at_hand, active))
    for own in gradients:
        for node in own.reads(cut) & at_hand.keys():
            if not own.may_refer_to(at_hand[node]):
                del at_hand[node]
    extra = {
        node: Output(
            node, forward.strides_for(node.shape), False, is_bits=_is_packed(node, forward)
        )
        for node in cut
        if node not in at_hand
    }
    # Backward's `exp(x - max)` needs the very x that gave the maximum, so forward rounds it too.
    peaks = (x for x in forward.nodes(cut) if x.is_reduction and x.reduce.op is ReduceOp.AMAX)
    for node in extra.keys() & forward.nodes(peaks):
        graph.mark_rounded(node)
    saved = {node: extra.get(node) or at_hand[node] for node in cut}
    tracked = {node: x for node, x in extra.items() if node in active}
    grad_fns = [_grad_fn(forward, x, saved, tracked) for x in gradients]
    return replace(forward, outputs=[*forward.outputs, *extra.values()], grad_fns=grad_fns)
