"""What `convert` and `revert` return."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fastops._find.search import Delegate, Part
from fastops._fuse.chain import Chain
from fastops._fuse.runtime.cache import Break
from fastops._losses.head import Head


@dataclass(frozen=True)
class ConversionReport:
    """Each field maps a module's name in the model to text.

    `swapped` and `fused` give the name of its type, and `left` that and a reason. A chain is traced
    when it first runs, so a report that is printed later also says how each has run.
    """

    swapped: dict[str, str]
    fused: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)

    @cached_property
    def _chains(self) -> dict[str, list[Part]]:
        """By the names in `fused`. No field, since it can be neither compared nor stored."""
        return {}

    @cached_property
    def _notes(self) -> list[str]:
        return []

    def _note_if_there_is_no_head(self) -> None:
        if not any(isinstance(x, Head) for parts in self._chains.values() for x in parts):
            self._notes.append(
                "The logits stay: no module gives a child's result to a cross-entropy"
            )

    def __len__(self) -> int:
        return len(self.swapped.keys() | self.fused.keys())

    def __reduce__(self) -> tuple[object, ...]:
        return ConversionReport, (self.swapped, self.fused, self.left)

    def __setstate__(self, state: dict[str, object]) -> None:
        """For a report that was stored when `swapped` was all that it had."""
        vars(self).update({"fused": {}, "left": {}} | state)

    def _fused_lines(self) -> Iterator[str]:
        yield f"fastops found chains in {len(self.fused)} module{'s' * (len(self.fused) != 1)}"
        for kind, count in Counter(self.fused.values()).items():
            yield f"  {count} {kind}"
            names = [name for name in self._chains if self.fused[name] == kind]
            parts = dict.fromkeys(x for name in names for x in _with_callees(self._chains[name]))
            for place in dict.fromkeys(x.place for x in parts):
                yield f"    {place}: {_runs([x for x in parts if x.place == place])}"
        if self.left:
            yield "and left"
            yield from (f"  {count} {why}" for why, count in Counter(self.left.values()).items())

    def __str__(self) -> str:
        totals = ", ".join(f"{n} {kind}" for kind, n in Counter(self.swapped.values()).items())
        swapped = f"fastops swapped {totals or 'no modules'}"
        if self.fused or self.left:
            return "\n".join([*[swapped] * bool(totals), *self._fused_lines(), *self._notes])
        lines = [f"  {name or '(the model)'}: {kind}" for name, kind in self.swapped.items()]
        return "\n".join([swapped, *lines])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _with_callees(parts: list[Part]) -> Iterator[Part]:
    """A call that delegates stands for the chains that it has led to, once there are any."""
    for part in parts:
        found = part.found() if isinstance(part, Delegate) else ()
        chains: list[Part] = [x for own in found for x in own.parts if isinstance(x, Chain)]
        yield from chains or [part]


def _runs(parts: list[Part]) -> str:
    chains = [x for x in parts if not isinstance(x, Delegate)]
    if not chains:
        return "no chain so far"
    first = chains[0]
    if isinstance(first, Head) and first.obstacle:
        return f"kept, since {first.obstacle}"
    yes, no = ("skipped", "kept") if isinstance(first, Head) else ("fused", "as written")
    fused = sum(x.times_fused for x in chains)
    declined = sum((x.times_declined for x in chains), Counter[str]())
    others = [
        f"{'in parts' if isinstance(why, Break) else no} {_times(count)}, since {why}"
        for why, count in declined.most_common()
    ]
    return "; ".join([f"{yes} {_times(fused)}"] * bool(fused) + others) or "never called"
