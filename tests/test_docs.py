"""The manual's examples run, and its figures are those in benchmarks/results/."""

import re
from pathlib import Path

import pytest

import fastops
from benchmarks import publish

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.falls_back
@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_reach_our_kernels(code):
    with fastops.record() as calls:
        exec(code, {})
    assert any(call.kernel for call in calls)


def test_published_figures_are_current():
    page = publish.PAGE.read_text()
    assert publish.render(page) == page
