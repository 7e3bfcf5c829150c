"""The entry point of conditional logit."""

from __future__ import annotations

from typing import Any, cast

from ..._api.fit import fit
from .model import ConditionalModel


def fit_conditional(X: Any, y: Any, groups: Any, **options: Any) -> ConditionalModel:
    """Fit a binary model given each group's number of successes, which removes its intercept.

    Groups whose outcome never varies tell nothing, and are dropped.

    Parameters
    ----------
    X : as in `fit`, or a formula. It must be in memory.
    y : (n,) labels of two classes
    groups : (n,) labels in any order, or the names of one or more columns
    **options : as in `fit`, except for `class_weight`, `firth` and `absorb`
        `weights`, `sampling_weights` and `clusters` must be the same for all the rows of a group.
    """
    return cast(ConditionalModel, fit(X, y, family="conditional", groups=groups, **options))
