"""Times whole training steps: eager beside fastops, torch.compile and, if installed, Liger.

Needs the `models` extra. Each contender has a process of its own, since Liger and `enable()` patch
globally. They take turns, since a GPU's speed drifts with its power limit.
"""

import argparse
import importlib.util
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.profiler import DeviceType, profile

sys.path.append(str(Path(__file__).resolve().parents[1]))

import fastops
from benchmarks import report
from benchmarks.models import seconds
from benchmarks.workloads import WORKLOADS

ROUNDS, STEPS = 3, 4
_WITH_OUR_ADAMW = {"our AdamW", "specialized"}
_OURS = {"fastops", "no logits", *_WITH_OUR_ADAMW}

# The ops that no fusion of memory-bound work can shorten.
_PRODUCTS = re.compile(r"aten::\w*(mm$|convolution|attention)")


def _compiled(model: Any, by_layer: bool) -> Any:
    if not by_layer:
        return torch.compile(model)
    for layer in next(x for x in model.modules() if isinstance(x, torch.nn.ModuleList)):
        layer.compile()
    owner = next(x for x in model.modules() if "lm_head" in x._modules)
    owner.loss_function = torch.compile(owner.loss_function)
    return model


class Contender:
    def __init__(self, workload: str, name: str) -> None:
        self._name, self._workload = name, WORKLOADS[workload]
        if name == "liger":
            import liger_kernel.transformers as liger

            getattr(liger, f"apply_liger_kernel_to_{self._workload.language_model}")()
        torch.manual_seed(0)
        with torch.device("cuda"):
            self._model, self._loss_of = self._workload.build()
        self._trained = [x for x in self._model.train().parameters() if x.requires_grad]
        self._optimizer = (
            fastops.optim.AdamW(self._trained, lr=1e-5, max_grad_norm=1.0)
            if name in _WITH_OUR_ADAMW
            else torch.optim.AdamW(self._trained, lr=1e-5, fused=True)
        )

    def _step(self) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=self._workload.autocasts):
            loss = self._loss_of(self._model)
        loss.backward()
        if self._name not in _WITH_OUR_ADAMW:
            torch.nn.utils.clip_grad_norm_(self._trained, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss

    def build(self) -> dict[str, float]:
        """Asking anything builds the model."""
        return {}

    def first_step(self) -> dict[str, float]:
        start = time.perf_counter()
        if self._name == "compile":
            self._model = _compiled(self._model, self._workload.language_model is not None)
        elif self._name in _OURS:
            fastops.convert(self._model, fuse=True, keep_logits=self._name != "no logits")
            fastops.enable()
            fastops.specialize(self._name == "specialized")
        loss = self._step().item()
        return {"first_s": time.perf_counter() - start, "loss": loss}

    def turn(self) -> dict[str, float]:
        with fastops.specialize(self._name == "specialized", wait=True):
            self._step()  # Takes its memory back from the others.
        torch.cuda.reset_peak_memory_stats()
        ms = 1000 * seconds(self._step, STEPS)
        return {"ms": ms, "gib": torch.cuda.max_memory_allocated() / 2**30}

    def profile(self) -> dict[str, float]:
        with profile() as run:
            seconds(self._step)
        events = [x for x in run.key_averages() if not x.is_user_annotation]
        total = sum(x.self_device_time_total for x in events if x.device_type == DeviceType.CUDA)
        products = sum(x.self_device_time_total for x in events if _PRODUCTS.match(x.key))
        return {"other_ms": (total - products) / 1000}


_contender = cache(Contender)  # The one of this process.


def _ask(workload: str, name: str, method: str) -> dict[str, float]:
    figures: dict[str, float] = getattr(_contender(workload, name), method)()
    torch.cuda.empty_cache()
    return figures


def contenders_for(workload: str, compiles: bool) -> list[str]:
    names = ["eager", "fastops", "our AdamW", "specialized", *["compile"] * compiles]
    if WORKLOADS[workload].language_model:
        names += ["no logits", *["liger"] * bool(importlib.util.find_spec("liger_kernel"))]
    return names


def measure(workloads: list[str], compiles: bool) -> list[report.Result]:
    results: dict[str, report.Result] = {x: {"group": "training", "case": x} for x in workloads}
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        processes = {
            (workload, name): stack.enter_context(ProcessPoolExecutor(1, context))
            for workload in workloads
            for name in contenders_for(workload, compiles)
        }

        def run(method: str, *keys: tuple[str, str]) -> None:
            """All at once. Keeps the least of each figure."""
            jobs = {key: processes[key].submit(_ask, *key, method) for key in keys}
            for (workload, name), job in jobs.items():
                for unit, figure in job.result().items():
                    known = results[workload].setdefault(unit, {})
                    known[name] = min(figure, known.get(name, figure))

        run("build", *processes)
        for key in processes:
            if key[1] != "compile":
                run("first_step", key)
        run("first_step", *(key for key in processes if key[1] == "compile"))
        for method in [*["turn"] * ROUNDS, "profile"]:
            for key in processes:
                run(method, key)
    for result in results.values():
        _check_losses(result)
    return list(results.values())


def _check_losses(result: report.Result) -> None:
    """Of the first step. torch.compile draws other dropout masks, so it is not held to eager's."""
    losses = result["loss"]
    for name in losses.keys() & _OURS:
        if not abs(losses[name] / losses["eager"] - 1) < 0.01:
            raise AssertionError(f"{result['case']}: the losses differ: {losses}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    report.add_filter_and_json(parser, "build/training.json")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument(
        "--together",
        action="store_true",
        help="compile all that are no language models at once, in about 70 GiB of GPU memory",
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU to measure.")
    names = [x for x in WORKLOADS if arguments.filter.search(f"training: {x}")]
    if not names:
        sys.exit(f"No workload matches {arguments.filter.pattern!r}.")

    together = [x for x in names if arguments.together and not WORKLOADS[x].language_model]
    results = []
    for group in [*([x] for x in names if x not in together), *[together] * bool(together)]:
        results += measure(group, not arguments.no_compile)
        report.write_json(arguments.json, results)
    print(report.training_tables(results))


if __name__ == "__main__":
    main()
