"""The charts of the docs."""

import re
import statistics

from matplotlib.figure import Figure

from benchmarks import report
from benchmarks.report import Result

GROUP_NAMES = {
    "clamp": "Activations and clamps",
    "train": "Forward plus backward",
    "copy": "Copies, casts, transposes",
    "gaps": "Views with gaps",
    "mean": "Means",
    "fused": "Fused ops",
    "more_fused": "Fused ops",
    "chains": "fuse, elementwise",
    "more_chains": "fuse, elementwise",
    "summing_chains": "fuse, with reductions",
    "more_summing_chains": "fuse, with reductions",
    "losses": "fuse, losses",
    "more_losses": "fuse, losses",
}

# Each contender has one colour in all charts.
COLORS = {
    "fastops": "C0",
    "specialized": "C9",
    "eager": "C1",
    "compile": "C4",
    "F.rms_norm": "C2",
    "stream": "black",
}


def speedups(measured: list[Result], hardware: str) -> Figure:
    """Every case as a dot, so that the ties and losses show too."""
    kinds: dict[str, list[dict[str, float]]] = {}
    for result in measured:
        if result["group"] in GROUP_NAMES:
            kinds.setdefault(GROUP_NAMES[result["group"]], []).append(result["us"])

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panel = figure.subplots()
    for peer, label, shift in [
        ("eager", "over eager PyTorch", -0.18),
        ("compile", "over torch.compile", 0.18),
    ]:
        color = COLORS[peer]
        for row, cases in enumerate(kinds.values()):
            ratios = [times[peer] / times["fastops"] for times in cases]
            heights = [row + shift] * len(ratios)
            panel.plot(ratios, heights, "o", color=color, alpha=0.5, label=None if row else label)
            mean = statistics.geometric_mean(ratios)
            panel.plot(mean, row + shift, "k|", markersize=12)
    panel.plot([], [], "k|", markersize=12, label="geometric mean")
    panel.axvline(1, color="gray", linewidth=0.8, zorder=0)
    panel.set_xscale("log")
    ticks = [0.5, 1, 1.5, 2, 3, 5, 10, 15]
    panel.set_xticks(ticks, [f"{tick}\N{MULTIPLICATION SIGN}" for tick in ticks])
    panel.minorticks_off()
    panel.set_yticks(range(len(kinds)), list(kinds))
    panel.invert_yaxis()
    panel.set_xlabel("fastops's speed-up in GPU time, one dot per benchmark case")
    panel.set_title(hardware, fontsize="medium")
    panel.legend(loc="upper right", fontsize="small")
    return figure


def width_of(result: Result) -> int:
    return int(re.findall(r"(\d+)\);", result["case"])[0])


def reductions(measured: list[Result], hardware: str) -> Figure:
    figure = Figure(figsize=(10, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True).flat
    groups = report.by_group(measured)
    for panel, (group, members) in zip(panels, groups.items(), strict=True):
        even = [result for result in members if width_of(result) % 2 == 0]
        odd = [result for result in members if width_of(result) % 2 == 1]
        for name, label, results, style in [
            ("fastops", "fastops, powers of two", even, "-"),
            ("fastops", "fastops, odd", odd, "--"),
            ("eager", "eager, powers of two", even, "-"),
            ("eager", "eager, odd", odd, "--"),
            ("stream", "stream", even, ":"),
        ]:
            rates = [result["bytes"] / result["us"][name] / 1000 for result in results]
            widths = list(map(width_of, results))
            panel.plot(widths, rates, style, color=COLORS[name], label=label, linewidth=1.3)
        panel.set_xscale("log", base=2)
        panel.set_title("mean of {}, {}".format(*group.split()))
        panel.grid(alpha=0.3)
    panel.set_ylim(bottom=0)
    panel.legend(loc="lower right", fontsize="small")
    figure.suptitle(hardware)
    figure.supxlabel("last dimension of a 128 MiB matrix")
    figure.supylabel("GB/s")
    return figure


def norm_widths(measured: list[Result], hardware: str) -> Figure:
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, has_backward in zip(panels, (False, True), strict=True):
        results = [result for result in measured if ("backward" in result["case"]) == has_backward]
        widths = list(map(width_of, results))
        for name in ("fastops", "specialized", "compile", "F.rms_norm"):
            color = COLORS[name]
            ratios = [result["us"][name] / result["us"]["stream"] for result in results]
            label = "torch.compile" if name == "compile" else name
            panel.plot(widths, ratios, "o-", color=color, label=label, linewidth=1.3, markersize=3)
        panel.axhline(1, color="gray", linewidth=0.8, zorder=0)
        panel.set_xscale("log", base=2)
        panel.set_yscale("log")
        ticks = [1, 1.5, 2, 3, 5, 10, 20, 50, 100]
        panel.set_yticks(ticks, map(str, ticks))
        panel.minorticks_off()
        panel.set_title("RMSNorm, forward" + " plus backward" * has_backward)
        panel.grid(alpha=0.3)
    panel.legend(fontsize="small")
    figure.suptitle(hardware)
    figure.supxlabel("width of a 128 MiB bfloat16 matrix")
    figure.supylabel("time over the stream time")
    return figure
