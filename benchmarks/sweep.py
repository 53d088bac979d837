"""Looks for cliffs: times fastops and eager over many shapes that no case lists."""

import argparse
import math
import random
import sys
from pathlib import Path

import torch
from tqdm import tqdm

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks import measure, report
from benchmarks.cases import Case
from benchmarks.operands import DTYPES

FLOATS = ["bf16", "bf16", "f16", "f32", "f32", "f64"]
LAYOUT_COUNT = 200
LAYOUT_BYTES = 64 * 2**20
REDUCTION_BYTES = 128 * 2**20


def random_shape(rng: random.Random, elements: int) -> list[int]:
    """Sizes that are spread evenly on a log scale, half of them round numbers."""
    rank = rng.randint(2, 5)
    shares = [rng.expovariate(1) + 0.1 for _ in range(rank)]
    shape: list[int] = []
    for share in sorted(shares)[:-1]:
        size = max(2, round(elements ** (share / sum(shares))))
        shape.append(-(-size // 8) * 8 if size > 4 and rng.random() < 0.5 else size)
    shape.append(max(2, elements // math.prod(shape)))
    rng.shuffle(shape)
    return shape


def random_view(rng: random.Random, dtypes: list[str]) -> tuple[str, str, int]:
    """The kind, setup and rank of a permuted tensor that may be sliced, stepped or expanded."""
    dtype = rng.choice(dtypes)
    shape = random_shape(rng, LAYOUT_BYTES // DTYPES[dtype].itemsize)
    stored, index = list(shape), [":"] * len(shape)
    dim = rng.randrange(len(shape))
    kind = rng.choice(["dense", "dense", "sliced", "sliced", "stepped", "expanded"])
    if kind == "sliced":
        start = rng.choice([1, 3, 8])
        stored[dim], index[dim] = shape[dim] + start, f"{start}:"
    elif kind == "stepped":
        stored[dim], index[dim] = 2 * shape[dim], "::2"
    elif kind == "expanded":
        stored[dim] = 1
    order = list(range(len(shape)))
    while kind == "dense" and order == sorted(order):
        rng.shuffle(order)
    if kind != "dense" and rng.random() < 0.5:
        rng.shuffle(order)

    def listed(items: list[int] | list[str]) -> str:
        return ",".join(map(str, items))

    setup = f"x=R({dtype},{listed(stored)})"
    if kind != "dense":
        setup += f".expand({listed(shape)})" if kind == "expanded" else f"[{listed(index)}]"
    setup += f".permute({listed(order)})"
    return kind, setup, len(shape)


def random_layout(rng: random.Random) -> Case:
    kind, setup, _ = random_view(rng, ["u8", *FLOATS])
    if kind != "dense" and rng.random() < 0.3:
        return Case(kind, setup, "x.clamp(1,5)", "clamp(x,1,5)")
    # Not contiguous(), which would do nothing for some slices.
    return Case(kind, setup, "x.clone(memory_format=NCHW)", "clone(x,memory_format=NCHW)")


def layout_cases(seed: int) -> list[Case]:
    rng = random.Random(seed)
    return [random_layout(rng) for _ in range(LAYOUT_COUNT)]


def axes_cases(seed: int) -> list[Case]:
    rng = random.Random(seed)
    cases = []
    for kind, setup, rank in (random_view(rng, FLOATS) for _ in range(LAYOUT_COUNT)):
        dims = sorted(rng.sample(range(rank), rng.randint(1, rank - 1)))
        cases.append(Case(kind, setup, f"x.mean({dims})", f"mean(x,{dims})"))
    return cases


def reduction_cases(seed: int) -> list[Case]:
    widths = sorted({2**bits + step for bits in range(1, 21) for step in (-1, 0, 1)} - {1})
    return [
        Case(
            f"{kind} {dtype}",
            f"x=R({dtype},{REDUCTION_BYTES // DTYPES[dtype].itemsize // width},{width})",
            f"x.mean({dim})",
            f"mean(x,{dim})",
        )
        for kind, dim in (("rows", 1), ("columns", 0))
        for dtype in ("f32", "bf16")
        for width in widths
    ]


def scaling_cases(seed: int) -> list[Case]:
    """One case per kernel, at about 2^28 elements and at ten times that, which is past 2^31."""
    copy = "x.clone(memory_format=NCHW)", "clone(x,memory_format=NCHW)"
    kernels = {
        "flat": ("R(bf16,{},2**14)", "F.relu6(x)", "relu6(x)"),
        "aligned_rows": ("R(bf16,{},2**14+8)[:,8:]", *copy),
        "rows": ("R(bf16,{},2**14+1)[:,2:]", *copy),
        "repeat": ("R(bf16,{},334,1).expand(-1,-1,49)", *copy),
        "quads": ("R(bf16,{},5461,4)[...,:3]", *copy),
        "box": ("R(bf16,{},1820,3,3).mT", *copy),
        "box, expanded": ("R(bf16,{},16,1,1024)[...,::64].expand(-1,-1,64,-1)", *copy),
        "strided": ("R(f32,{},2**15)[:,::2]", *copy),
        "tile": ("R(bf16,{},128,128).mT", *copy),
        "narrow_tile": ("R(bf16,{},4,4096).mT", *copy),
        "tile, few rows": ("R(bf16,16,{}*2**10).t()", *copy),
        "tile, few columns": ("R(bf16,{}*2**10,16).t()", *copy),
        "mean, rows": ("R(bf16,{},2**14)", "x.mean(1)", "mean(x,1)"),
        "mean, short_rows": ("R(bf16,{},334,49)", "x.mean(2)", "mean(x,2)"),
        "mean, warp_rows": ("R(bf16,{},256,64)", "x.mean(2)", "mean(x,2)"),
        "mean, columns": ("R(bf16,{},2**14)", "x.mean(0)", "mean(x,0)"),
        "mean, slabs": ("R(bf16,{},780,7,3)", "x.mean(2)", "mean(x,2)"),
    }
    return [
        Case(kernel, f"x={setup.format(rows)}", eager, ours)
        for kernel, (setup, eager, ours) in kernels.items()
        for rows in (2**14, 10 * 2**14)
    ]


SWEEPS = {
    "layouts": layout_cases,
    "axes": axes_cases,
    "reductions": reduction_cases,
    "scaling": scaling_cases,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", choices=SWEEPS)
    parser.add_argument("--seed", type=int, default=0, help="of the random layouts")
    parser.add_argument("--json", type=Path, help="default: build/SWEEP.json")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")

    cases = SWEEPS[arguments.sweep](arguments.seed)
    results = [measure.measure_on_gpu(case, compiled=False) for case in tqdm(cases)]
    print(report.STREAM_TIME)
    for group, members in report.by_group(results).items():
        print(f"{group}: {report.summary(members)}")
    worst = sorted(results, key=lambda r: (report.loses(r["us"]), report.over_stream(r)))[:-11:-1]
    print(f"\nThe worst ten\n\n{report.table(worst, summarize=False)}\n")
    report.write_json(arguments.json or Path(f"build/{arguments.sweep}.json"), results)


if __name__ == "__main__":
    main()
