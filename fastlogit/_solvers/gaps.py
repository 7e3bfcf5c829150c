"""How far a fit has to go, where a partial or stale Hessian finds flat directions late."""

from __future__ import annotations

from collections import deque

from .._objective.objective import Memory, Point

UNTRIED = 1e4  # The optimism of a loose preconditioner that has no record on these columns.


class Gaps:
    """The estimates of one run. Their optimism is what was then gained, as a multiple of them."""

    def __init__(self, memory: Memory) -> None:
        self.all: list[float] = []
        self.loose: deque[tuple[float, float]] = deque(maxlen=100)  # (value, gap)
        self.memory, self.optimism = memory, 1.0

    def note(self, point: Point, gap: float, is_loose: bool, is_single: bool) -> None:
        if not self.all:
            # A warm start leaves only the slow directions, so it relies on the run before it.
            is_warm = point.theta[1:].any()
            self.inherited = self.memory.optimism or (UNTRIED if is_warm else 1)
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

    def corrected(self) -> float:
        """The last estimate, if it is as optimistic as earlier ones proved to be."""
        return self.all[-1] * max(self.optimism, self.inherited)
