"""What `convert` and `revert` return."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fastops._find.chain import Chain


@dataclass(frozen=True)
class ConversionReport:
    """Each field maps a module's name in the model to text.

    `swapped` and `fused` give the name of its type, and `left` that and a reason. A chain is traced
    when it first runs, so a report that is printed later also says which ran as written, and why.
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
        yield f"fastops fused chains in {len(self.fused)} module{'s' * (len(self.fused) != 1)}"
        for kind, count in Counter(self.fused.values()).items():
            yield f"  {count} {kind}"
            names = [name for name in self._chains if self.fused[name] == kind]
            yield from dict.fromkeys(_line(x) for name in names for x in self._chains[name])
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


def _line(chain: Chain) -> str:
    if not chain.refusal:
        return f"    {chain.place}"
    return f"    {chain.place}: {'at times ' * chain.has_fused}as written, since {chain.refusal}"
