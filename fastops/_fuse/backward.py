"""What forward keeps for backward, and the computation that backward then is."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import compress

import torch

from fastops._fuse import graph, strides
from fastops._fuse.computation import Computation, Input, Output
from fastops._fuse.derivatives import differentiate
from fastops._fuse.graph import Node
from fastops._fuse.symbols import Symbol, value_of

# Between equal sizes, an input is best kept: it is there already, and so may an output be.
_INPUT_COST, _OUTPUT_COST, _EXTRA_COST = 1600, 1700, 1800
# To compute a reduction again is as bad as to keep this many bits for each of its terms.
_REDUCTION_BITS = 128


def _bits_of(node: Node, width: int) -> int:
    # The choice also serves later calls, where a size of 1 may have grown.
    sizes = (max(value_of(size), 2) if isinstance(size, Symbol) else size for size in node.shape)
    return int(math.prod(sizes) * width + 1)


def _cheapest_cut(
    costs: dict[Node, float], sources: dict[Node, float], sinks: Iterable[Node]
) -> list[Node]:
    """The nodes of least total cost that every path from a source to a sink goes through.

    A source with a finite cost can be computed from its arguments, at that cost.
    This is a maximum flow, in which each node is a pipe as wide as its cost.
    """
    room: dict[Hashable, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for node, cost in costs.items():
        room[node, "in"][node, "out"] = cost
        if node in sources:
            room["start"][node, "in"] = sources[node]
        for arg in node.args if sources.get(node) != math.inf else ():
            room[arg, "out"][node, "in"] = math.inf
    for node in sinks:
        room[node, "out"]["end"] = math.inf
    while True:
        came_from: dict[Hashable, Hashable] = {"start": None}
        queue: deque[Hashable] = deque(["start"])
        while queue and "end" not in came_from:
            here = queue.popleft()
            for there, left in room[here].items():
                if left > 0 and there not in came_from:
                    came_from[there] = here
                    queue.append(there)
        if "end" not in came_from:
            return [x for x in costs if (x, "in") in came_from and (x, "out") not in came_from]
        path = []
        end: Hashable = "end"
        while came_from[end]:
            path.append((came_from[end], end))
            end = came_from[end]
        flow = min(room[a][b] for a, b in path)
        for a, b in path:
            room[a][b] -= flow
            room[b][a] += flow


def _steps_past_reductions(nodes: Iterable[Node]) -> dict[Node, int]:
    """For what is made from reductions alone, such as the `rsqrt` of a mean."""
    steps: dict[Node, int] = {}
    for node in nodes:
        args = [arg for arg in node.args if arg.op != "constant"]
        if node.op in graph.REDUCTIONS:
            steps[node] = 0
        elif args and node.op not in graph.VIEWS and all(arg in steps for arg in args):
            steps[node] = max(steps[arg] for arg in args) + 1
    return steps


def with_saved(forward: Computation) -> Computation:
    """Keeps the fewest bytes from which backward can recompute what it needs, elementwise."""
    outputs, inputs = forward.tracked_outputs(), forward.tracked_inputs()
    if not outputs:
        return forward
    seeds = [(x.node, graph.incoming_gradient(x.node)) for x in outputs]
    grads = differentiate(forward, seeds, inputs)
    leaves, active = forward.leaves, forward.depending_on(inputs)

    later = {seed for _, seed in seeds}  # What only backward can compute.
    needed: dict[Node, None] = {}
    nodes = forward.nodes(grad for x in inputs if (grad := grads.get(x.node)))
    for node in nodes:
        if node not in leaves and not later.isdisjoint(node.args):
            later.add(node)
            needed |= {arg: None for arg in node.args if arg not in later}

    overwritten = {output.into for output in forward.outputs}
    at_hand: dict[Node, Input | Output] = {
        **{y.node: y for y in forward.outputs if not y.into and y.is_tracked == (y.node in active)},
        **{x.node: x for x in forward.inputs if x not in overwritten},
    }
    in_turn = forward.computed()
    computed = {x for x in in_turn if not graph.is_sought(x)}
    progress = _steps_past_reductions(in_turn)

    def cost_of(node: Node) -> float:
        width = node.dtype.itemsize * 8
        if node in at_hand:
            width = width if at_hand[node].bit_strides is None else 1
            return _bits_of(node, width) * (_INPUT_COST if node in leaves else _OUTPUT_COST)
        if node.dtype is torch.bool:
            return _bits_of(node, 1) * _EXTRA_COST
        # A second backward must be able to go on from a kept value, by rules that were used here.
        can_go_on = node in computed and (node not in active or grads.get(node))
        # Of statistics with equal sizes, the latest leaves the least to do again.
        cost = _EXTRA_COST - min(progress.get(node, 0), _EXTRA_COST - _OUTPUT_COST - 1)
        return _bits_of(node, width) * cost if node in leaves or can_go_on else math.inf

    sources = dict.fromkeys(leaves, math.inf) | {
        x: _bits_of(x.args[0], _REDUCTION_BITS) * _EXTRA_COST
        for x in computed
        if x.op in graph.REDUCTIONS
    }
    cut = _cheapest_cut({x: cost_of(x) for x in nodes if x not in later}, sources, needed)
    extra = {
        node: Output(
            node, forward.strides_for(node.shape), node in active, is_bits=node.dtype is torch.bool
        )
        for node in cut
        if node not in at_hand
    }
    saved = [extra.get(node) or at_hand[node] for node in cut]
    return replace(forward, outputs=[*forward.outputs, *extra.values()], saved=saved)


def backward_of(
    forward: Computation,
    has_gradient: Sequence[bool],
    is_needed: Sequence[bool],
    is_tracked: Sequence[bool],
) -> Computation:
    """The flags are those of a Request in csrc/torch/fuse/binding.h."""
    inputs = [Input(x.node, x.order, False, x.bit_strides) for x in forward.saved]
    seeds = []
    for output in compress(forward.tracked_outputs(), has_gradient):
        seeds.append((output.node, graph.incoming_gradient(output.node)))
        inputs.append(Input(seeds[-1][1], output.order, False))
    for x, flag in zip(inputs, is_tracked, strict=True):
        x.is_tracked = flag

    tracked = forward.tracked_inputs()
    grads = differentiate(forward, seeds, list(compress(tracked, is_needed)))
    backward = Computation(forward.device, inputs, [], [])
    passed_on = {
        graph.widen(seed): x
        for (_, seed), x in zip(seeds, inputs[len(forward.saved) :], strict=True)
    }
    # What was overwritten gets zeros from PyTorch, and not None.
    overwritten = {y.into for y in compress(forward.tracked_outputs(), has_gradient)}
    # The terms of a sum share one tensor, as they do in PyTorch.
    made: dict[Hashable, Output] = {}
    for x, needs_one in zip(tracked, is_needed, strict=True):
        dtype, shape, grad = x.node.dtype, x.node.shape, grads.get(x.node)
        if x.node not in grads and not (needs_one and x in overwritten):
            backward.results.append(None)
        elif grad in passed_on and passed_on[grad].node.dtype is dtype:
            backward.results.append(passed_on[grad])
        else:
            key = grad or x, dtype, tuple(x.order)
            if key not in made:
                node = graph.narrow(grad, dtype) if grad else graph.constant(0, dtype, shape)
                made[key] = Output(node, strides.dense(shape, x.order), False)
                backward.outputs.append(made[key])
            backward.results.append(made[key])
    active = backward.depending_on(x for x in inputs if x.is_tracked)
    for output in backward.outputs:
        output.is_tracked = output.node in active
    return backward
