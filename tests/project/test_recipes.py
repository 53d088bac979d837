"""The recipes of docs/fused.md, on the values that random examples never hold."""

import re
from pathlib import Path

import pytest
import torch

from tests.helpers import FLOATS, INF, NAN, assert_values, tensor


def recipe(name):
    page = (Path(__file__).parents[2] / "docs" / "fused.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (code,) = (block for block in blocks if f"def {name}(" in block)
    names = {}
    exec(code, names)
    return names[name]


@pytest.mark.parametrize("dtype", FLOATS)
def test_fp8_rows_that_are_zero_small_or_huge(dtype):
    huge = torch.finfo(torch.float16 if dtype == torch.float16 else torch.bfloat16).max
    weight = tensor([[0, 0, 0], [0, 2**-9, 2**-8], [0, -huge / 2, huge]], dtype)
    fp8, row_scale = recipe("to_fp8")(weight)
    assert_values(fp8.float(), [[0, 0, 0], [0, 224, 448], [0, -224, 448]])
    torch.testing.assert_close(fp8.double() / row_scale, weight.double(), rtol=1e-6, atol=0)


def test_an_fp8_row_too_small_for_any_scale_stays_finite():
    weight = tensor([[0, 2**-130, 2**-129]])
    assert_values(recipe("to_fp8")(weight)[0].float(), [[0, 0.25, 0.5]])


def test_nan_and_infinity_stay_in_their_fp8_rows():
    fp8, _ = recipe("to_fp8")(tensor([[1, NAN], [1, INF], [1, 2]]))
    assert_values(fp8.float(), [[NAN, NAN], [0, NAN], [224, 448]])


def test_int8_is_symmetric_and_saturates():
    weight = tensor([0, 2**-20, 4, -4, 6e4, -6e4, INF, -INF, NAN], torch.float16)
    assert_values(recipe("to_int8")(weight), [0, 0, 127, -127, 127, -127, 127, -127, 0])


def test_pixels_saturate():
    batch = tensor([-1, 0, 1, -9, 9, -INF, INF, NAN], torch.float16).view(1, 1, 1, -1)
    assert_values(recipe("to_pixels")(batch).flatten(), [0, 128, 255, 0, 255, 0, 255, 0])


def test_black_and_white_are_normalised():
    images = tensor([[[[0, 0, 0], [255, 255, 255]]]], torch.uint8)
    channels = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)]
    expected = [[[-mean / std, (1 - mean) / std]] for mean, std in channels]
    assert_values(recipe("normalise")(images), [expected])


def test_padding_and_empty_sentences():
    mask = tensor([[1, 1, 0], [0, 0, 0]], torch.int64)
    values = tensor([[6e4, 6e4, NAN], [INF, NAN, 1]], torch.float16)
    assert_values(recipe("pool_sentences")(values[..., None], mask), [[6e4], [0]])
    assert_values(recipe("mean_loss")(values, mask), 6e4)
    assert_values(recipe("mean_loss")(values[1:], mask[1:]), 0)
