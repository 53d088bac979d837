"""Random views of the kinds that real code makes, as source text.

Each function takes about how many elements to aim for, and returns a stored shape with the calls
that make the view of it.
"""

import math
from collections.abc import Callable
from random import Random

Shape = list[int]
View = tuple[Shape, str]


def listed(items: list[int] | list[str]) -> str:
    return ",".join(map(str, items))


def size_between(rng: Random, least: float, most: float) -> int:
    """Spread evenly on a log scale. A third are powers of two, and a third multiples of 8."""
    size = math.exp(rng.uniform(math.log(least), math.log(max(least, most))))
    return rng.choice([2 ** round(math.log2(size)), -(-round(size) // 8) * 8, round(size)])


def sizes(rng: Random, rank: int, elements: float) -> Shape:
    """`rank` sizes of 2 or more, whose product is near `elements` if that is large enough."""
    shape: Shape = []
    for left in range(rank, 1, -1):
        shape.append(size_between(rng, 2, (elements / math.prod(shape)) ** min(2 / left, 0.8)))
    shape.append(max(2, round(elements / math.prod(shape))))
    rng.shuffle(shape)
    return shape


def batch_of(shape: Shape, elements: float) -> Shape:
    return [max(1, round(elements / math.prod(shape))), *shape]


def image(rng: Random, elements: float) -> Shape:
    """A batch of pictures or of feature maps, as NCHW."""
    channels = rng.choice([3, 4, size_between(rng, 2, 2048), size_between(rng, 16, 512)])
    height = size_between(rng, 2, min(math.sqrt(elements / channels), 1024))
    return batch_of([channels, height, rng.choice([height, height * 4 // 3])], elements)


def rearranged(shape: Shape, split: Shape, order: list[int], channels_last: bool) -> View:
    """NCHW `shape`, split into more dimensions and permuted, as einops would."""
    calls = f".view({listed(split)}).permute({listed(order)})"
    if not channels_last:
        return shape, calls
    return [shape[0], *shape[2:], shape[1]], f".permute(0,3,1,2){calls}"


def contiguous(rng: Random, elements: float) -> View:
    return sizes(rng, rng.randint(1, 4), elements), ""


def offset(rng: Random, elements: float) -> View:
    return [round(elements)], f"[{rng.randint(1, 7)}:]"


def transpose(rng: Random, elements: float) -> View:
    return sizes(rng, rng.randint(2, 3), elements), ".mT"


def tiny_transposes(rng: Random, elements: float) -> View:
    matrix = [size_between(rng, 2, 100), size_between(rng, 4, 32)]
    count, *_ = batch_of(matrix, elements)
    return rng.choice(
        [
            ([count, *matrix], ".mT"),
            ([count, *matrix], f"[...,::{rng.randint(2, 3)}].mT"),
            (matrix, f".t().expand({count},-1,-1)"),
        ]
    )


def memory_format(rng: Random, elements: float) -> View:
    n, c, h, w = image(rng, elements)
    return rng.choice([([n, c, h, w], ".permute(0,2,3,1)"), ([n, h, w, c], ".permute(0,3,1,2)")])


def heads(rng: Random, elements: float) -> View:
    count, width = rng.choice([1, 3, 8, 12, 16, 32]), rng.choice([32, 40, 64, 80, 128])
    tokens = size_between(rng, 1, min(elements / (count * width), 8192)) + rng.randint(0, 1)
    order = rng.choice(["0,2,1,3", "0,2,3,1", "2,0,1,3"])
    return batch_of([tokens, count, width], elements), f".permute({order})"


def pixel_shuffle(rng: Random, elements: float) -> View:
    r = rng.choice([2, 2, 3, 4])
    n, c, h, w = image(rng, elements / r**2)
    split, order = [n, c, r, r, h, w], [0, 1, 4, 2, 5, 3]
    return rearranged([n, c * r * r, h, w], split, order, rng.random() < 0.25)


def patches(rng: Random, elements: float) -> View:
    """Pixel unshuffle, a vision transformer's patches, or Swin's windows."""
    r = rng.choice([2, 2, 3, 4, 7, 8, 14, 16])
    n, c, h, w = image(rng, elements / r**2)
    order = rng.choice([[0, 1, 3, 5, 2, 4], [0, 2, 4, 1, 3, 5], [0, 2, 4, 3, 5, 1]])
    return rearranged([n, c, h * r, w * r], [n, c, h, r, w, r], order, rng.random() < 0.25)


def channel_shuffle(rng: Random, elements: float) -> View:
    groups = rng.choice([2, 2, 3, 4, 8])
    n, c, h, w = image(rng, elements / groups)
    if rng.random() < 0.5:
        return [n, groups, c, h, w], ".transpose(1,2)"
    return [n, h, w, groups, c], ".mT"


def permutation(rng: Random, elements: float) -> View:
    rank = rng.randint(3, 5)
    return sizes(rng, rank, elements), f".permute({listed(rng.sample(range(rank), rank))})"


def maybe_transposed(rng: Random, view: View) -> View:
    return view[0], view[1] + (".mT" if rng.random() < 0.25 else "")


def sliced(rng: Random, elements: float) -> View:
    """One of several chunks, a crop, or all but a first token."""
    shape = sizes(rng, rng.randint(2, 4), elements)
    index = [":"] * len(shape)
    for dim in {-1 if rng.random() < 0.5 else rng.randrange(len(shape)) for _ in range(2)}:
        size = shape[dim]
        start, rest = rng.choice([(1, 0), (0, 1), (1, 1), (size, 0), (0, size), (size, size)])
        shape[dim], index[dim] = start + size + rest, f"{start}:{start + size}"
    return maybe_transposed(rng, (shape, f"[{listed(index)}]"))


def few_of_few(rng: Random, elements: float) -> View:
    """Three of four colours, or two of three coordinates."""
    width = rng.randint(3, 9)
    shape = [*sizes(rng, rng.randint(1, 3), elements / width), width]
    return maybe_transposed(rng, (shape, f"[...,:{rng.randint(2, width - 1)}]"))


def stepped(rng: Random, elements: float) -> View:
    step = rng.choice([2, 2, 2, 3, 4, 5, 6, 7, 8, 10, 16])
    shape = sizes(rng, rng.randint(2, 4), elements / step)
    dim = rng.choice([-1, rng.randrange(len(shape))])
    index = [":"] * len(shape)
    shape[dim], index[dim] = shape[dim] * step, f"{rng.randint(0, 1)}::{step}"
    return maybe_transposed(rng, (shape, f"[{listed(index)}]"))


def expanded(rng: Random, elements: float) -> View:
    shape = sizes(rng, rng.randint(2, 4), elements)
    stored = list(shape)
    stored[rng.randrange(len(shape))] = 1
    return maybe_transposed(rng, (stored, f".expand({listed(shape)})"))


def unfolded(rng: Random, elements: float) -> View:
    """Windows over a signal, or over both sides of a picture."""
    if rng.random() < 0.3:
        window, hop = rng.choice([(2, 2), (3, 1), (3, 2), (5, 1)])
        n, c, h, w = image(rng, elements * (hop / window) ** 2)
        calls = f".unfold(2,{window},{hop}).unfold(3,{window},{hop})"
        return [n, c, h + window, w + window], calls
    window = rng.choice([2, 3, 5, size_between(rng, 2, 512)])
    hop = rng.choice([1, max(1, window // 4), max(1, window // 2)])
    *batch, count = sizes(rng, rng.randint(1, 2), elements / window)
    return [*batch, window + (count - 1) * hop], f".unfold(-1,{window},{hop})"


KINDS: list[Callable[[Random, float], View]] = [
    contiguous,
    offset,
    transpose,
    tiny_transposes,
    memory_format,
    heads,
    pixel_shuffle,
    patches,
    channel_shuffle,
    permutation,
    sliced,
    few_of_few,
    stepped,
    expanded,
    unfolded,
]
