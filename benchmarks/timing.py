"""Clocks. All times are microseconds per call, the best of several rounds taken in turns."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import torch

import fastops

Call = Callable[[], object]

ROUNDS = 3
REPLAYS = 5
HOST_ROUNDS = 25


def specialized(call: Call) -> object:
    with fastops.specialize(wait=True):
        return call()


def _capture(calls: Sequence[Call]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        calls[0]()
        torch.cuda.synchronize()
        graph.capture_begin()
        # Holding the results gives each call an output of its own, which the L2 has not seen.
        results = [call() for call in calls]
        graph.capture_end()
    del results
    return graph


def _replay_time(graph: torch.cuda.CUDAGraph) -> float:
    # The first replay warms up, and keeps the GPU busy while the timed ones are queued.
    events = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return 1000 * float(statistics.median(a.elapsed_time(b) for a, b in pairwise(events)))


def device_times(contenders: Mapping[str, Sequence[Call]]) -> dict[str, float]:
    """Replays each contender's calls from a CUDA graph, which leaves the host out."""
    graphs = {name: _capture(calls) for name, calls in contenders.items()}
    rounds = [{name: _replay_time(graph) for name, graph in graphs.items()} for _ in range(ROUNDS)]
    graphs.clear()
    torch.cuda.empty_cache()
    return {name: min(r[name] for r in rounds) / len(calls) for name, calls in contenders.items()}


def wall_time(call: Call, count: int = 1) -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count * 1e6


def host_times(contenders: Mapping[str, Call], count: int) -> dict[str, float]:
    rounds = [
        {name: wall_time(call, count) for name, call in contenders.items()}
        for _ in range(HOST_ROUNDS)
    ]
    return {name: min(r[name] for r in rounds) for name in contenders}
