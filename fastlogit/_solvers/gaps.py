"""How far a fit has to go, where a partial or stale Hessian finds flat directions late."""

from __future__ import annotations

from collections import deque

from .._objective.objective import Memory, Point

# The optimism that is assumed where there is no record on these columns.
UNTRIED_PARTIAL, UNTRIED_WHOLE = 1e4, 3


class Gaps:
    """The estimates of one run. Their optimism is what was then gained, as a multiple of them."""

    def __init__(self, memory: Memory) -> None:
        self.all: list[float] = []
        self.loose: deque[tuple[float, float]] = deque(maxlen=100)  # (value, gap)
        self.memory, self.optimism, self.inherited = memory, 1.0, memory.optimism

    def note(self, point: Point, gap: float, is_loose: bool, is_single: bool) -> None:
        if not self.all:
            self.is_warm = bool(point.theta[1:].any())
        self.all.append(gap)
        value = point.value
        ratios = [(then - value) / gap for then, gap in self.loose if then < 1.03 * value]
        self.optimism = max([1, *ratios])
        if ratios or not is_loose:
            self.memory.optimism = self.optimism if is_loose else None
        if is_loose and gap > value * (1e-9 if is_single else 1e-13):  # Well above rounding.
            self.loose.append((value, gap))

    def recent(self, skipped: int = 0) -> float:
        """What the last several steps gained measures the gap before them, which is the larger."""
        count = 2 + len(self.all) // 12
        return sum(self.all[-count * (1 + skipped) :][:count])

    def tail(self) -> float:
        """How many times `recent` remains, if it goes on shrinking as it has."""
        if len(self.all) < 6 or not (before := self.recent(1)):
            return 1
        return 1 / max(1 - self.recent() / before, 0.05)

    def corrected(self, is_whole: bool) -> float:
        """The last estimate, if it is as optimistic as earlier ones proved to be.

        A warm start leaves only the slow directions, so it relies on the run before it.
        """
        untried = (UNTRIED_WHOLE if is_whole else UNTRIED_PARTIAL) if self.is_warm else 1
        return self.all[-1] * max(self.optimism, self.inherited or untried)
