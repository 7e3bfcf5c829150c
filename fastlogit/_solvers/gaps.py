"""How far a fit has to go, where a partial or stale Hessian finds flat directions late."""

from __future__ import annotations

from collections import deque

from .._objective.objective import Memory


class Gaps:
    """The estimates of one run. `memory` tells how hopeful those of the run before it were."""

    def __init__(self, memory: Memory) -> None:
        self.all: list[float] = []
        self.partial: deque[tuple[float, float]] = deque(maxlen=100)  # (value, gap)
        self.memory, self.earlier_optimism = memory, memory.optimism

    def note(self, value: float, gap: float, is_partial: bool) -> None:
        self.all.append(gap)
        near = [(then - value, gap) for then, gap in self.partial if then - value < 0.03 * value]
        # What has since been gained, as a multiple of what was promised.
        if ratios := [gained / gap for gained, gap in near if gap > 1e-9 * value]:
            self.memory.optimism = max(ratios)
        if is_partial:
            self.partial.append((value, gap))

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
        """The last estimate, if it is as hopeful as earlier ones proved to be."""
        return self.all[-1] * max(self.memory.optimism, self.earlier_optimism)
