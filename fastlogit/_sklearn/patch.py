"""Swaps our estimators in and out of `sklearn.linear_model`."""

from sklearn import linear_model

from .estimator import LogisticRegression
from .estimator_cv import LogisticRegressionCV

OURS = (LogisticRegression, LogisticRegressionCV)
_replaced: dict[str, type] = {}


def patch_sklearn() -> None:
    """Make `sklearn.linear_model`'s two logistic regressions fastlogit's.

    Call it before importing a library that builds them itself, since a name that has been imported
    keeps its class. Pickles of either library's estimators are not affected.
    """
    for ours in OURS:
        _replaced.setdefault(ours.__name__, getattr(linear_model, ours.__name__))
        setattr(linear_model, ours.__name__, ours)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`."""
    while _replaced:
        setattr(linear_model, *_replaced.popitem())
