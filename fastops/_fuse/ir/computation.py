"""A graph with its inputs and outputs: one direction of a fused function."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch

from fastops._fuse.ir import graph, strides
from fastops._fuse.ir.graph import Node
from fastops._fuse.ir.strides import Order
from fastops._fuse.ir.symbols import Number, Shape, values_of
from fastops._fuse.ir.toposort import in_order


@dataclass(eq=False)
class Draw:
    """An input that the call makes itself, with the random numbers that eager would get."""

    node: Node
    strides: Shape
    probability: Number  # Of a 1.
    # For dropout's mask, the vector size of PyTorch's kernel. None for `Tensor.bernoulli_`.
    vec_size: Number | None = None
    aligned_input: Node | None = None  # It must start on such a vector.

    def as_input(self) -> "Input":
        order = strides.likely_order(strides.Layout(self.node.shape, self.strides))
        bit_strides = None if self.vec_size is None else self.strides
        return Input(self.node, order, False, bit_strides, draw=self)


@dataclass(eq=False)
class Input:
    """For backward, `node` may be one that forward computed. What led to it is then ignored."""

    node: Node
    order: Order  # Its likely order in memory. Any strides are right.
    is_tracked: bool  # By autograd.
    bit_strides: Shape | None = None  # For bools that are packed as bits.
    # The results of the ops that save this tensor in eager. None if fastops made it.
    saved_by: Sequence[Node] | None = None
    draw: Draw | None = None

    @property
    def strides(self) -> Shape | None:
        """None if only the call knows them."""
        return self.draw.strides if self.draw else self.bit_strides


@dataclass(eq=False)
class Output:
    node: Node
    strides: Shape
    is_tracked: bool
    into: Input | None = None  # Overwritten, in place of a new tensor.
    version: int = 0  # The count of in-place ops.
    is_bits: bool = False
    saved_by: Sequence[Node] = ()  # As for an Input.
    feeds_others: bool = False  # Other results may be made from it, and then have an edge to it.
    is_assertion: bool = False  # It is not stored: any True fails a device-side assertion.
    alias_of: "Input | Output | None" = None  # It is not stored: it shares that one's memory.

    @property
    def bit_strides(self) -> Shape | None:
        return self.strides if self.is_bits else None

    @property
    def order(self) -> Order:
        return strides.likely_order(strides.Layout(self.node.shape, self.strides))


@dataclass(eq=False)
class GradFn:
    """The autograd node of one result."""

    # The result, and then the saved intermediates that a second derivative goes through.
    outputs: list[Output]
    edges: list[Input | Output]
    saved: list[Input | Output]

    @property
    def is_identity(self) -> bool:
        """Whether it only passes its gradient on to an input, which need take no kernel."""
        inputs = [x.node for x in self.edges if isinstance(x, Input)]
        has_one = len(inputs) == len(self.edges) == 1
        return has_one and graph.is_identity(self.outputs[0].node, inputs[0])


@dataclass
class Computation:
    device: torch.device
    inputs: list[Input]  # Those that are drawn come last, in the order of drawing.
    outputs: list[Output]
    results: list[Input | Output | None]
    grad_fns: list[GradFn] = field(default_factory=list)  # Each after those that it has edges to.

    @property
    def edges(self) -> list[Input | Output]:
        """All that a GradFn can have an edge to."""
        return [*self.inputs, *(fn.outputs[0] for fn in self.grad_fns)]

    @property
    def draws(self) -> list[Draw]:
        return [x.draw for x in self.inputs if x.draw]

    @property
    def saved(self) -> list[Input | Output]:
        return list(dict.fromkeys(x for fn in self.grad_fns for x in fn.saved))

    @cached_property
    def leaves(self) -> set[Node]:
        return {x.node for x in self.inputs}

    def nodes(self, results: Iterable[Node]) -> list[Node]:
        return in_order(results, lambda node: () if node in self.leaves else node.args)

    def computed(self) -> list[Node]:
        """What lies between the inputs and the outputs, each node after its arguments."""
        return [x for x in self.nodes(y.node for y in self.outputs) if x not in self.leaves]

    def strides_for(self, shape: Shape) -> Shape:
        """For a tensor of our own: in the order of those that will share its kernels."""
        sizes = values_of(shape)
        known: list[Input | Output] = [*self.outputs, *self.inputs]
        return strides.dense(
            shape, next((x.order for x in known if values_of(x.node.shape) == sizes), None)
        )

    def history(self, *results: Node) -> list[Node]:
        """The nodes that their gradients would flow to."""
        return in_order(results, lambda x: () if x in self.leaves else x.differentiable_args())

    def depending_on(self, nodes: Iterable[Node]) -> set[Node]:
        """The nodes that a gradient could flow from, to one of `nodes`."""
        active = set(nodes)
        for node in self.computed():
            if not active.isdisjoint(node.differentiable_args()):
                active.add(node)
        return active

    def tracked_outputs(self) -> list[Output]:
        return [output for output in self.outputs if output.is_tracked]

    def tracked_inputs(self) -> list[Input]:
        """Those that a gradient can reach."""
        reached = set(self.history(*(y.node for y in self.tracked_outputs())))
        return [x for x in self.inputs if x.is_tracked and x.node in reached]
