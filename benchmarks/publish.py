"""Rewrites the tables and the charts of the docs from benchmarks/results/."""

import json
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from benchmarks import drop_ins, everyday, kernel_gains, report
from benchmarks.report import Result

ROOT = Path(__file__).resolve().parents[1]
RESULTS = ROOT / "benchmarks" / "results"
DOCS = ROOT / "docs"
PAGES = [DOCS / "performance.md", DOCS / "compatibility.md", DOCS / "models.md", DOCS / "fuse.md"]


def load(name: str) -> list[Result]:
    return list(json.loads((RESULTS / f"{name}.json").read_text())["results"])


def environment(name: str) -> dict[str, str]:
    return dict(json.loads((RESULTS / f"{name}.json").read_text())["environment"])


def hardware(name: str) -> str:
    used = environment(name)
    return f"Measured on an {used['gpu']} with torch {used['torch']} and Python {used['python']}."


def chart_title(*names: str) -> str:
    titles = {f"{used['gpu']}, torch {used['torch']}" for used in map(environment, names)}
    return "; ".join(sorted(titles))


def with_hardware(name: str, table: Callable[[list[Result]], str]) -> str:
    return f"{hardware(name)}\n\n{table(load(name))}"


def scaling(results: list[Result]) -> str:
    rows = [["Kernel", "Small, µs", "Large, µs", "Ratio", "Small / stream", "Large / stream"]]
    for kernel, members in report.by_group(results).items():
        small, large = (result["us"]["fastops"] for result in members)
        ratios = [large / small, *map(report.over_stream, members)]
        rows.append([kernel, f"{small:.1f}", f"{large:.1f}", *(f"{ratio:.2f}" for ratio in ratios)])
    return report.markdown(rows)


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


def everyday_calls(results: list[Result]) -> str:
    bad = [result for result in results if report.loses(result["us"], everyday.BAD_LOSS)]
    lines = [everyday.by_size(results)]
    if bad:
        lines += ["The bad losses:", report.table(bad, summarize=False)]
    return "\n\n".join(lines)


def summary() -> str:
    """A row for each part of the page, which links to it."""
    groups = report.by_group(load("cases") + load("chains"))
    parts = {
        "[Training steps](#training-steps)": load("training"),
        "[Optimizers](#optimizers)": load("optimizers"),
        "[Decoding](#other-models)": [r for r in load("fused_models") if "decoding" in r["case"]],
        "[Everyday calls](#everyday-calls)": load("everyday"),
        "[Host time](#host-time)": groups["host"],
        "[Activations and clamps](#activations-and-clamps)": groups["clamp"],
        "[Forward plus backward](#forward-plus-backward)": groups["train"],
        "[Copies](#copies)": groups["copy"],
        "[Means](#means)": groups["mean"],
        "[Fused ops](#fused-ops)": groups["fused"] + groups["more_fused"],
        "[Elementwise chains](#chains)": groups["chains"] + groups["more_chains"],
        "[Chains that reduce](#chains)": groups["summing_chains"] + groups["more_summing_chains"],
        "[Losses and long rows](#losses-and-long-rows)": groups["losses"] + groups["more_losses"],
        "[Chains with dropout](#dropout)": groups["dropout_chains"],
        "[Batch norm and group norm](#batch-norm-and-group-norm)": groups["norms"],
        "[The same, on seeded shapes](#batch-norm-and-group-norm)": groups["random_norms"],
    }
    rows = [["Work", "Cases", "Over eager", "Over compile", "Over stream"]]
    rows[0] += ["Specialized, over compile", "over stream"]
    columns = [("fastops", "eager"), *product(("fastops", "specialized"), ("compile", "stream"))]
    for title, results in parts.items():
        times = [result.get("us") or result["ms"] for result in results]
        rows.append([title, str(len(times))])
        for ours, peer in columns:
            ratios = [time[ours] / time[peer] for time in times if ours in time and peer in time]
            rows[-1].append(f"{statistics.geometric_mean(ratios):.2f}" if ratios else "")
    return report.markdown(rows)


def sections() -> dict[str, str]:
    tables = {
        group: report.table(members) for group, members in report.by_group(load("cases")).items()
    }
    sweeps = {name: distribution(load(name)) for name in ("layouts", "axes", "reductions")}
    chains = {
        group: report.chains_table(members)
        for group, members in report.by_group(load("chains")).items()
    }
    chains["chains"] = f"{hardware('chains')}\n\n{chains['chains']}"
    return {
        "summary": summary(),
        "hardware": hardware("cases"),
        "training": with_hardware("training", report.training_tables),
        "optimizers": with_hardware("optimizers", partial(report.table, summarize=False)),
        "models": with_hardware("models", report.models_table),
        "fused_models": with_hardware("fused_models", report.models_table),
        "library_functions": report.library_functions_table(load("library_functions")),
        "architectures": report.architectures_table(load("architectures")),
        "conformance": with_hardware("conformance", report.conformance_table),
        "drop_ins": with_hardware("drop_ins", drop_ins.summary),
        "everyday": with_hardware("everyday", everyday_calls),
        "kernel_gains": with_hardware("kernel_gains", kernel_gains.gains),
        "scaling": scaling(load("scaling")),
        **tables,
        **sweeps,
        **chains,
    }


def render(page: str) -> str:
    """Fills each `<!-- name -->` ... `<!-- end -->` block."""
    texts = sections()
    block = re.compile(r"<!-- (\w+) -->.*?<!-- end -->", re.DOTALL)
    return block.sub(
        lambda found: f"<!-- {found[1]} -->\n\n{texts[found[1]]}\n\n<!-- end -->", page
    )


if __name__ == "__main__":
    from benchmarks import charts

    for page in PAGES:
        page.write_text(render(page.read_text()))
    norms = report.by_group(load("chains"))["norm_widths"]
    figures = {
        "reductions": charts.reductions(load("reductions"), chart_title("reductions")),
        "speedups": charts.speedups(load("cases") + load("chains"), chart_title("cases", "chains")),
        "norm_widths": charts.norm_widths(norms, chart_title("chains")),
    }
    for name, figure in figures.items():
        figure.savefig(DOCS / f"{name}.png", dpi=100)
