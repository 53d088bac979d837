"""Rewrites the tables and the chart of docs/performance.md from benchmarks/results/."""

import json
import re
import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks import report
from benchmarks.report import Result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "reductions.png"


def load(name: str) -> list[Result]:
    return list(json.loads((RESULTS / f"{name}.json").read_text())["results"])


def hardware() -> str:
    used = json.loads((RESULTS / "cases.json").read_text())["environment"]
    return f"Measured on an {used['gpu']} with torch {used['torch']} and Python {used['python']}."


def distribution(results: list[Result]) -> str:
    """Quantiles of the time over the stream time, for each group of a sweep."""
    lines = [
        "| Kind | Cases | Median | 90th pct. | Worst | Eager median | Eager worst | Losses |",
        "| --- |" + " ---: |" * 7,
    ]
    for kind, members in sorted(report.by_group(results).items()):
        ours = [report.over_stream(result) for result in members]
        eager = [result["us"]["eager"] / result["us"]["stream"] for result in members]
        figures = [
            statistics.median(ours),
            statistics.quantiles(ours, n=10)[-1],
            max(ours),
            statistics.median(eager),
            max(eager),
        ]
        losses = sum(report.loses(result["us"]) for result in members)
        cells = [kind, str(len(members)), *(f"{figure:.2f}" for figure in figures), str(losses)]
        lines.append(f"| {' | '.join(cells)} |")
    losers = [result for result in results if report.loses(result["us"])]
    if losers:
        lines += ["", "The losses:", "", report.table(losers, summarize=False)]
    return "\n".join(lines)


def sections() -> dict[str, str]:
    tables = {
        group: report.table(members) for group, members in report.by_group(load("cases")).items()
    }
    sweeps = {name: distribution(load(name)) for name in ("layouts", "axes", "reductions")}
    return {"hardware": hardware(), **tables, **sweeps}


def render(page: str) -> str:
    """Fills each `<!-- name -->` ... `<!-- end -->` block."""
    texts = sections()
    block = re.compile(r"<!-- (\w+) -->.*?<!-- end -->", re.DOTALL)
    return block.sub(
        lambda found: f"<!-- {found[1]} -->\n\n{texts[found[1]]}\n\n<!-- end -->", page
    )


def width_of(result: Result) -> int:
    return int(re.findall(r"(\d+)\);", result["case"])[0])


def plot_reductions() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).flat
    groups = report.by_group(load("reductions"))
    for panel, (group, members) in zip(panels, groups.items(), strict=True):
        even = [result for result in members if width_of(result) % 2 == 0]
        odd = [result for result in members if width_of(result) % 2 == 1]
        for name, label, results, style in [
            ("fastops", "fastops, powers of two", even, "C0-"),
            ("fastops", "fastops, odd", odd, "C0--"),
            ("eager", "eager, powers of two", even, "C1-"),
            ("eager", "eager, odd", odd, "C1--"),
            ("stream", "stream", even, "k:"),
        ]:
            rates = [result["bytes"] / result["us"][name] / 1000 for result in results]
            panel.plot(list(map(width_of, results)), rates, style, label=label, linewidth=1.3)
        panel.set_xscale("log", base=2)
        panel.set_title("mean of {}, {}".format(*group.split()))
        panel.grid(alpha=0.3)
    panel.set_ylim(bottom=0)
    panel.legend(loc="lower right", fontsize="small")
    figure.supxlabel("last dimension of a 128 MiB matrix")
    figure.supylabel("GB/s")
    figure.savefig(CHART, dpi=100)


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text()))
    plot_reductions()
