"""Times the softmaxes and the cross-entropy beside PyTorch's, on a seeded sweep of shapes."""

import argparse
import math
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import measure, report, timing

NAMES = ("softmax", "log_softmax", "cross_entropy")
MOST_COPIES = 8


def shapes(rng: random.Random) -> Iterator[tuple[int, ...]]:
    """The classes are dimension 1. Half have a multiple of 64, and a fifth are maps of pixels."""
    while True:
        classes, elements = round(2 ** rng.uniform(1, 18)), 2 ** rng.uniform(19, 27)
        classes = math.ceil(classes / 64) * 64 if rng.random() < 0.5 else classes
        after = (round(2 ** rng.uniform(2, 16)),) if rng.random() < 0.2 else ()
        if rows := int(elements / classes / math.prod(after)):
            yield rows, classes, *after


def _with_backward(function: Callable[[Tensor], Tensor], incoming: Tensor, x: Tensor) -> object:
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(function(leaf), leaf, incoming)


def time_one(name: str, x: Tensor, trains: bool, forces: bool) -> report.Result:
    rows, classes, *after = x.shape
    other = torch.randint(classes, (rows, *after), device="cuda") if "cross" in name else 1
    copies = [
        x.clone() for _ in range(min(math.ceil(measure.ROTATED_BYTES / x.nbytes), MOST_COPIES))
    ]
    contenders = {}
    for title, space in (("fastops", fastops), ("eager", F)):
        step = partial(lambda op, x: op(x, other), getattr(space, name))
        step = partial(_with_backward, step, torch.ones_like(step(x))) if trains else step
        contenders[title] = [partial(step, own) for own in copies]
    with fastops.strict() if forces else nullcontext():
        with fastops.record() as calls:
            contenders["fastops"][0]()
        times = timing.device_times(contenders)
    case = f"{x.dtype} {tuple(x.shape)}{', with backward' * trains}"
    return {"group": name, "case": case, "is_ours": not calls[0].fallback, "us": times}


def summary(results: list[report.Result]) -> str:
    rows = [["Op", "Calls", "On our kernels", "Their time over eager's", "The worst", "Losses"]]
    for name, members in report.by_group(results).items():
        ours = [r["us"] for r in members if r["is_ours"]]
        ratios = [x["fastops"] / x["eager"] for x in ours] or [math.nan]
        figures = (f"{x:.2f}" for x in (statistics.geometric_mean(ratios), max(ratios)))
        losses = sum(map(report.loses, ours))
        rows.append([f"`{name}`", str(len(members)), str(len(ours)), *figures, str(losses)])
    return report.markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200, help="shapes; default: %(default)s")
    parser.add_argument("--force", action="store_true", help="run our kernels at every size")
    parser.add_argument("--json", type=Path, default=Path("build/drop_ins.json"))
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    rng, results = random.Random(arguments.seed), []
    for _, shape in zip(range(arguments.count), shapes(rng), strict=False):
        dtype = rng.choice([torch.bfloat16, torch.float16, torch.float32])
        x, trains = torch.randn(shape, dtype=dtype, device="cuda"), rng.random() < 0.5
        results += [time_one(name, x, trains, arguments.force) for name in NAMES]
    print(summary(results))
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
