"""The manual's examples run, and its figures are those in benchmarks/results/."""

import re
import runpy
from pathlib import Path

import pytest

import fastops
from benchmarks import publish

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.falls_back
@pytest.mark.parametrize("code", EXAMPLES)
def test_examples_reach_our_kernels(code, tmp_path):
    (script := tmp_path / "example.py").write_text(code)  # Chains are found in the source.
    with fastops.record() as calls:
        runpy.run_path(str(script))
    assert any(call.kernel for call in calls)


def test_the_guide_quotes_the_source():
    def squeezed(text):
        return "".join(text.split())

    files = [*ROOT.glob("fastops/**/*.py"), *ROOT.glob("csrc/**/*.c*")]
    source = squeezed("".join(file.read_text() for file in files))
    guide = (ROOT / "docs" / "adding-an-op.md").read_text()
    quotes = re.findall(r"```(?:py|cpp)\n(.*?)```", guide, re.DOTALL)
    assert quotes
    assert [quote for quote in quotes if squeezed(quote) not in source] == []


@pytest.mark.parametrize("page", publish.PAGES, ids=lambda page: page.name)
def test_published_figures_are_current(page):
    assert publish.render(page.read_text()) == page.read_text()
