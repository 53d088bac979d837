"""A minimum cut through a graph of nodes."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable

from fastops._fuse.ir import budget
from fastops._fuse.ir.graph import Node


def cheapest_cut(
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
        budget.spend(len(came_from))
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
