"""Times the softmaxes, the cross-entropy and the norms beside PyTorch's, on seeded shapes."""

import argparse
import math
import random
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import measure, report, timing

MOST_COPIES = 8

Shape = tuple[int, ...]


def _elements(rng: random.Random) -> float:
    return float(2 ** rng.uniform(19, 27))


def logits(rng: random.Random) -> Shape:
    """The classes are dimension 1. Half have a multiple of 64, and a fifth are maps of pixels."""
    classes, elements = round(2 ** rng.uniform(1, 18)), _elements(rng)
    classes = math.ceil(classes / 64) * 64 if rng.random() < 0.5 else classes
    after = (round(2 ** rng.uniform(2, 16)),) if rng.random() < 0.2 else ()
    return int(elements / classes / math.prod(after)), classes, *after


def images(rng: random.Random) -> Shape:
    elements = _elements(rng)
    channels, side = 8 * round(2 ** rng.uniform(1, 8)), round(2 ** rng.uniform(2, 8))
    side = math.ceil(side / 4) * 4 if rng.random() < 0.7 else side
    return int(elements / channels / side**2), channels, side, side


def tokens(rng: random.Random) -> Shape:
    elements, width = _elements(rng), 32 * round(2 ** rng.uniform(1, 8))
    return int(elements / width), width


SHAPES = {
    "softmax": logits,
    "log_softmax": logits,
    "cross_entropy": logits,
    "batch_norm": images,
    "group_norm": images,
    "layer_norm": tokens,
    "rms_norm": tokens,
}


def other_arguments(name: str, x: Tensor, trains: bool) -> tuple[object, ...]:
    rows, width, *after = x.shape
    if name == "cross_entropy":
        return (torch.randint(width, (rows, *after), device="cuda"),)
    if "softmax" in name:
        return (1,)
    dtype = torch.float32 if name == "batch_norm" else x.dtype
    weight, bias, mean, variance = (torch.rand(width, dtype=dtype, device="cuda") for _ in range(4))
    affine = weight.requires_grad_(trains), bias.requires_grad_(trains)
    if name == "batch_norm":
        return mean, variance, *affine, trains
    size = math.gcd(width, 32) if name == "group_norm" else (width,)
    return (size, weight) if name == "rms_norm" else (size, *affine)


def _with_backward(op: Callable[..., Tensor], incoming: Tensor, *arguments: object) -> object:
    own = [
        x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x
        for x in arguments
    ]
    leaves = [x for x in own if isinstance(x, Tensor) and x.requires_grad]
    return torch.autograd.grad(op(*own), leaves, incoming)


def time_one(name: str, x: Tensor, trains: bool, forces: bool) -> report.Result:
    others, count = other_arguments(name, x, trains), math.ceil(measure.ROTATED_BYTES / x.nbytes)
    copies = [x.clone().requires_grad_(trains) for _ in range(min(count, MOST_COPIES))]
    contenders = {}
    for title, space in (("fastops", fastops), ("eager", F)):
        op = getattr(space, name)
        step = partial(_with_backward, op, torch.ones_like(op(x, *others))) if trains else op
        contenders[title] = [partial(step, own, *others) for own in copies]
    with fastops.strict() if forces else nullcontext():
        with fastops.record() as calls:
            contenders["fastops"][0]()
        times = timing.device_times(contenders)
    layout = "" if x.is_contiguous() else ", channels_last"
    case = f"{x.dtype} {tuple(x.shape)}{layout}{', with backward' * trains}"
    return {"group": name, "case": case, "is_ours": not calls[0].fallback, "us": times}


def sweep(name: str, seed: int, forces: bool) -> Iterator[report.Result]:
    rng = random.Random(seed)
    while True:
        if not (shape := SHAPES[name](rng))[0]:
            continue
        dtype = rng.choice([torch.bfloat16, torch.float16, torch.float32])
        x = torch.randn(shape, dtype=dtype, device="cuda")
        if x.ndim == 4 and rng.random() < 0.5:
            x = x.contiguous(memory_format=torch.channels_last)
        yield time_one(name, x, rng.random() < 0.5, forces)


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
    parser.add_argument("--filter", default="", help="a regular expression for the ops' names")
    parser.add_argument("--force", action="store_true", help="run our kernels at every size")
    parser.add_argument("--json", type=Path, default=Path("build/drop_ins.json"))
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    results = [
        result
        for name in filter(re.compile(arguments.filter).search, SHAPES)
        for result in islice(sweep(name, arguments.seed, arguments.force), arguments.count)
    ]
    print(summary(results))
    report.write_json(arguments.json, results)


if __name__ == "__main__":
    main()
