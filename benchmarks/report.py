"""Results as Markdown tables and as JSON."""

import argparse
import json
import platform
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import torch

import fastops

Result = dict[str, Any]


class Margin(NamedTuple):
    """To lose is to be slower by more than both of these."""

    ratio: float
    us: float


NOISE = Margin(1.03, 0.3)

STREAM_TIME = (
    "The stream time is the time that memory allows: that of torch.neg on a flat tensor\n"
    "that moves as many bytes as the case's inputs and outputs have."
)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"not a regular expression: {error}") from None


def add_filter_and_json(parser: argparse.ArgumentParser, json: str) -> None:
    parser.add_argument(
        "--filter",
        default="",
        metavar="REGEX",
        type=pattern,
        help="only cases whose 'group: text' matches",
    )
    parser.add_argument("--json", type=Path, default=Path(json), help="default: %(default)s")


def loses(times: dict[str, float], margin: Margin = NOISE, ours: str = "fastops") -> bool:
    peer = min(times[name] for name in ("eager", "compile") if name in times)
    return times[ours] > max(peer * margin.ratio, peer + margin.us)


def over_stream(result: Result, ours: str = "fastops") -> float:
    return float(result["us"][ours] / result["us"]["stream"])


def _label(result: Result) -> str:
    """A random case has only its kind of view, and the source text that repeats it."""
    return str(result.get("label") or f"{result['group'].replace('_', ' ')}: `{result['case']}`")


def _rows(results: Iterable[Result]) -> Iterator[tuple[str, dict[str, float]]]:
    for result in results:
        yield _label(result), result["us"]
        if "us_after_torch_kernel" in result:
            yield "the same, after a torch kernel", result["us_after_torch_kernel"]


def markdown(rows: list[list[str]]) -> str:
    """A table that is aligned, so that it reads in a terminal too."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(
        "| " + " | ".join([label.ljust(first), *map(str.rjust, cells, others)]) + " |"
        for label, *cells in [rows[0], rule, *rows[1:]]
    )


def models_table(results: list[Result]) -> str:
    """Each contender's time and peak memory are over eager's."""
    names = [x for x in ("fastops", "compile", "liger") if any(x in r["ms"] for r in results)]
    titles = {"convert_s": "converting, s", "compile_s": "compiling, s"}
    starts = [key for key in titles if any(key in r for r in results)]
    rows = [["Model", "eager ms", "eager GiB"]]
    rows[0] += [f"{name} {what}" for name in names for what in ("time", "memory")]
    rows[0] += [titles[key] for key in starts]
    for result in results:
        measures = result["ms"], result["gib"]
        figures = [measure["eager"] for measure in measures]
        figures += [x[name] / x["eager"] if name in x else None for name in names for x in measures]
        figures += [result.get(key) for key in starts]
        rows.append([result["case"], *("" if x is None else f"{x:.2f}" for x in figures)])
    return markdown(rows)


def training_tables(results: list[Result]) -> str:
    order = ("eager", "fastops", "our AdamW", "specialized", "no logits", "compile", "liger")
    names = [x for x in order if any(x in r["ms"] for r in results)]

    def of(title: str, unit: str, cell: Callable[[Result, str], str] | None = None) -> str:
        def text(result: Result, name: str) -> str:
            return cell(result, name) if cell else f"{result[unit][name]:.1f}"

        rows = [[r["case"], *(text(r, x) if x in r[unit] else "" for x in names)] for r in results]
        return markdown([[title, *names], *rows])

    def pair(result: Result, name: str) -> str:
        ms, gib = result["ms"], result["gib"]
        if name == "eager":
            return f"{ms[name]:.0f} ms, {gib[name]:.1f} GiB"
        return f"{ms[name] / ms['eager']:.2f}, {gib[name] / gib['eager']:.2f}"

    tables = [
        of("Time and memory, over eager's", "ms", pair),
        of("GPU ms outside products", "other_ms"),
        of("First step, s", "first_s"),
    ]
    return "\n\n".join(tables)


def architectures_table(results: list[Result]) -> str:
    rows = [["Library", "Tried", "Build", "Match", "Run fused", "Fused launches, median"]]
    rows[0] += ["Loss fused", "Logits skipped"]
    lists = []
    for library, members in by_group(results).items():
        built = [r for r in members if r["outcome"] != "does not build"]
        matching = [r for r in built if r["outcome"] == "matches"]
        launches = [r["launches"] for r in matching if r["launches"]]
        counts = [*map(len, (members, built, matching, launches)), statistics.median_low(launches)]
        counts += [sum(r.get(key, 0) for r in matching) for key in ("fuses_loss", "skips_logits")]
        rows.append([library, *map(str, counts)])
        names = ", ".join(f"`{r['case']}` {r.get('launches', 'differs')}" for r in built)
        lists.append(f"<details><summary>{library}, with each model's launches</summary>")
        lists += [names, "</details>"]
    return "\n\n".join([markdown(rows), *lists])


def library_functions_table(results: list[Result]) -> str:
    outcomes = ("whole", "in parts", "as written")
    rows = [["Library", "Tried", "Fused whole", "In parts", "As written"]]
    for library, members in (by_group(results) | {"All": results}).items():
        counts = [sum(r["outcome"] == outcome for r in members) for outcome in outcomes]
        rows.append([library, *map(str, [len(members), *counts])])
    return markdown(rows)


def conformance_table(results: list[Result]) -> str:
    keys = ["direct", "direct_on_kernels", "routed", "routed_on_kernels", "errors"]
    rows = [["Op", "Direct", "on our kernels", "Routed", "on our kernels", "Errors"]]
    rows += [[f"`{r['case']}`", *(str(r.get(key, 0)) for key in keys)] for r in results]
    rows.append(["All", *(str(sum(r.get(key, 0) for r in results)) for key in keys)])
    return markdown(rows)


def table(results: list[Result], summarize: bool = True) -> str:
    """One group's results."""
    names = list(results[0]["us"])
    baseline = next(name for name in ("stream", "one op", "eager") if name in names)
    ours = [name for name in ("fastops", "specialized") if name in names]
    rows = [["Case (times in µs)", *names, *(f"{name} / {baseline}" for name in ours)]]

    def ratio(times: dict[str, float], name: str) -> str:
        verdict = "loses, " if baseline == "stream" and loses(times, ours=name) else ""
        return f"{verdict}{times[name] / times[baseline]:.2f}"

    for label, times in _rows(results):
        figures = [f"{times[name]:.1f}" for name in names]
        rows.append([label, *figures, *(ratio(times, name) for name in ours)])
    lines = [markdown(rows)]
    if summarize and baseline == "stream":
        lines += ["", *(summary(results, name) for name in ours)]
    return "\n".join(lines)


def chains_table(results: list[Result]) -> str:
    if "ms" in results[0]:
        rows = [[_label(r), *(f"{ms:.2f}" for ms in r["ms"].values())] for r in results]
        return markdown([["Case (times in ms)", *results[0]["ms"]], *rows])
    return table(results)


def summary(results: list[Result], ours: str = "fastops") -> str:
    ratios = [over_stream(result, ours) for result in results]
    losses = sum(loses(result["us"], ours=ours) for result in results)
    title = "Over the stream time" if ours == "fastops" else "With `specialize()`"
    return (
        f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, "
        f"worst {max(ratios):.2f}. Losses: {losses} of {len(results)}."
    )


def by_group(results: list[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result["group"], []).append(result)
    return groups


def write_json(path: Path, results: list[Result]) -> None:
    environment = {
        "date": date.today().isoformat(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "fastops": fastops.__version__,
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
    }
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 3))
    lines = ",\n".join(json.dumps(result) for result in rounded)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"environment": {json.dumps(environment)}, "results": [\n{lines}\n]}}\n')
    print(f"Wrote {path}")
