"""Everything that is asked of the coefficients beside fitting the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._kernels.penalty import PenaltyKernel


class Penalty(PenaltyKernel):
    """Arrays have one entry for each feature, the intercept first.

    `limits` is (l1, lower, upper), or None for a smooth problem. `pinned` marks the coefficients
    that stay at zero.
    """

    def __init__(
        self,
        width: int,
        l2: np.ndarray,
        limits: tuple[np.ndarray, ...] | None = None,
        pinned: np.ndarray | None = None,
    ) -> None:
        self.limits, self.is_smooth = limits, limits is None
        shiftable = None
        if width > 1:
            shiftable = np.ones(len(l2), bool) if limits is None else _unconstrained(*limits)
            if pinned is not None:
                shiftable &= ~pinned.any(axis=1)
        l1, lower, upper = limits or (None, None, None)
        super().__init__(width, l2, l1, lower, upper, pinned, shiftable)

    def __reduce__(self) -> tuple[Any, ...]:
        return Penalty, (self.shape[1], self.l2, self.limits, self.pinned)

    def pin(self, features: Any) -> Penalty:
        pinned = np.zeros(self.shape, bool) if self.pinned is None else self.pinned.copy()
        pinned[features] = True
        return Penalty(self.shape[1], self.l2, self.limits, pinned)

    def scaled(self, strength: float) -> Penalty:
        limits = self.limits and (self.l1 * strength, self.lower, self.upper)
        if limits and not strength and _unconstrained(*limits).all():
            limits = None
        return Penalty(self.shape[1], self.l2 * strength, limits, self.pinned)

    def select(self, features: np.ndarray) -> Penalty:
        limits = self.limits and tuple(array[features] for array in self.limits)
        pinned = None if self.pinned is None else self.pinned[features]
        return Penalty(self.shape[1], self.l2[features], limits, pinned)

    @property
    def is_ridge(self) -> bool:
        """Whether it is L2 alone, at one strength for all columns."""
        return bool(self.is_smooth and self.l2[-1] > 0 and (self.l2[1:] == self.l2[-1]).all())

    def movable(self) -> np.ndarray:
        """The features that are not pinned in every class."""
        if self.pinned is None:
            return np.ones(self.shape[0], bool)
        return np.asarray(~self.pinned.all(axis=1))

    def unpenalised(self) -> np.ndarray:
        free = (self.l2 == 0) & self.movable()
        return free if self.is_smooth else free & (self.l1 == 0)

    def unrestricted(self) -> np.ndarray:
        """The features that only the data determines."""
        free = self.unpenalised()
        return free if self.limits is None else free & _unconstrained(*self.limits)

    def project(self, theta: np.ndarray) -> np.ndarray:
        """A nearby point that meets the constraints."""
        theta = np.array(theta, order="C")
        if self.pinned is not None:
            theta[self.pinned] = 0
        if not self.is_smooth:
            theta.clip(self.lower[:, None], self.upper[:, None], out=theta)
        self.centre_classes(theta)
        return theta


def _unconstrained(l1: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return (l1 == 0) & (lower == -np.inf) & (upper == np.inf)
