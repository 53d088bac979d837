"""Hypothesis strategies for tensor layouts."""

from dataclasses import dataclass

from hypothesis import strategies as st

MAX_ELEMENTS = 20_000
SIZES = [1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 32, 49, 64, 65, 128, 131, 300, 1024, 5000]


@dataclass(frozen=True)
class View:
    shape: tuple
    strides: tuple
    offset: int
    storage_size: int

    def __call__(self, storage):
        return storage.as_strided(self.shape, self.strides, self.offset)


@st.composite
def shapes(draw):
    shape, room = [], MAX_ELEMENTS
    for _ in range(draw(st.integers(1, 5))):
        shape.append(draw(st.sampled_from([size for size in SIZES if size <= room])))
        room //= shape[-1]
    return tuple(draw(st.permutations(shape)))


@st.composite
def strided_views(draw, shape=None, may_expand=False):
    """Permuted, padded, stepped and offset, with unused storage on both sides."""
    shape = shape or draw(shapes())
    strides = [0] * len(shape)
    extent = draw(st.sampled_from([1, 1, 1, 1, 2, 5]))
    for dim in draw(st.permutations(range(len(shape)))):
        if not may_expand or draw(st.integers(0, 7)) < 7:
            strides[dim] = extent
            extent = extent * shape[dim] + draw(st.sampled_from([0, 0, 0, 0, 1, 3, 16]))
    offset = 16 + draw(st.sampled_from([0, 0, 0, 1, 2, 5, 8, 15]))
    return View(shape, tuple(strides), offset, offset + extent + 16)
