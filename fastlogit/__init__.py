"""Fast, exact binary and multinomial logistic regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import special as special
from ._kernels.machine import allow_late_imports as _allow_late_imports
from .exceptions import ConvergenceWarning, RankWarning, SeparationWarning

if TYPE_CHECKING:
    from . import dask as dask
    from . import plot as plot
    from . import reference as reference
    from ._api.config import get_include, show_config
    from ._api.cv import CrossValidation, fit_cv
    from ._api.fit import fit, fit_stream
    from ._api.likelihood import hessian, nll, nll_and_gradient
    from ._api.many import fit_many
    from ._api.path import Path, fit_path
    from ._api.scan import scan
    from ._data.targets import Counts
    from ._models.conditional.fit import fit_conditional
    from ._models.conditional.model import ConditionalModel
    from ._models.ordinal.fit import fit_ordinal
    from ._models.ordinal.model import OrdinalModel
    from ._results.after.side_by_side import side_by_side
    from ._results.hypotheses import compare
    from ._results.loading import load
    from ._results.model import Model
    from ._results.models import Models
    from ._results.scan import Scan
    from ._results.summary import Summary
    from ._sklearn.estimator import LogisticRegression as LogisticRegression
    from ._sklearn.estimator_cv import LogisticRegressionCV as LogisticRegressionCV
    from ._sklearn.patch import patch_sklearn as patch_sklearn
    from ._sklearn.patch import unpatch_sklearn as unpatch_sklearn
    from ._solvers.control import Iteration

__version__ = "0.2.0"

# The estimators and the patch are left out, so that a star import does not need scikit-learn.
__all__ = [
    "ConditionalModel",
    "ConvergenceWarning",
    "Counts",
    "CrossValidation",
    "Iteration",
    "Model",
    "Models",
    "OrdinalModel",
    "Path",
    "RankWarning",
    "Scan",
    "SeparationWarning",
    "Summary",
    "compare",
    "fit",
    "fit_conditional",
    "fit_cv",
    "fit_many",
    "fit_ordinal",
    "fit_path",
    "fit_stream",
    "get_include",
    "hessian",
    "load",
    "nll",
    "nll_and_gradient",
    "scan",
    "show_config",
    "side_by_side",
]

# Names load on first use, so a program pays only for the parts that it calls.
_SUBMODULES = ("dask", "plot", "reference")
_HOMES = {
    name: module
    for module, names in {
        "._api.config": "get_include show_config",
        "._api.cv": "CrossValidation fit_cv",
        "._api.fit": "fit fit_stream",
        "._api.likelihood": "hessian nll nll_and_gradient",
        "._api.many": "fit_many",
        "._api.path": "Path fit_path",
        "._api.scan": "scan",
        "._data.targets": "Counts",
        "._models.conditional.fit": "fit_conditional",
        "._models.conditional.model": "ConditionalModel",
        "._models.ordinal.fit": "fit_ordinal",
        "._models.ordinal.model": "OrdinalModel",
        "._results.after.side_by_side": "side_by_side",
        "._results.hypotheses": "compare",
        "._results.loading": "load",
        "._results.model": "Model",
        "._results.models": "Models",
        "._results.scan": "Scan",
        "._results.summary": "Summary",
        "._sklearn.estimator": "LogisticRegression",
        "._sklearn.estimator_cv": "LogisticRegressionCV",
        "._sklearn.patch": "patch_sklearn unpatch_sklearn",
        "._solvers.control": "Iteration",
    }.items()
    for name in names.split()
}


def __getattr__(name: str) -> Any:
    _allow_late_imports()
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
