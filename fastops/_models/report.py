"""What `convert` and `revert` return."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fastops._fuse.chain import Chain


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
    def _chains(self) -> dict[str, list[Chain]]:
        """By the names in `fused`. No field, since it can be neither compared nor stored."""
        return {}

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
            chains = dict.fromkeys(x for name in names for x in self._chains[name])
            for place in dict.fromkeys(x.place for x in chains):
                yield f"    {place}: {_runs([x for x in chains if x.place == place])}"
        if self.left:
            yield "and left"
            yield from (f"  {count} {why}" for why, count in Counter(self.left.values()).items())

    def __str__(self) -> str:
        totals = ", ".join(f"{n} {kind}" for kind, n in Counter(self.swapped.values()).items())
        swapped = f"fastops swapped {totals or 'no modules'}"
        if self.fused or self.left:
            return "\n".join([*[swapped] * bool(totals), *self._fused_lines()])
        lines = [f"  {name or '(the model)'}: {kind}" for name, kind in self.swapped.items()]
        return "\n".join([swapped, *lines])


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _runs(chains: list[Chain]) -> str:
    fused = sum(x.times_fused for x in chains)
    declined = sum((x.times_declined for x in chains), Counter[str]())
    parts = [f"as written {_times(count)}, since {why}" for why, count in declined.most_common()]
    return "; ".join([f"fused {_times(fused)}"] * bool(fused) + parts) or "never called"
