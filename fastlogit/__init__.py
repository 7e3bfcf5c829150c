"""Fast, exact binary and multinomial logistic regression."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import special
from ._api.config import get_include, show_config
from ._api.fit import fit
from ._api.likelihood import hessian, nll, nll_and_gradient
from ._api.model import Model
from ._data.targets import Counts
from ._solvers.driver import Iteration
from .exceptions import ConvergenceWarning, RankWarning, SeparationWarning

if TYPE_CHECKING:
    from . import reference as reference
    from ._sklearn.estimator import LogisticRegression as LogisticRegression

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Counts",
    "Iteration",
    "Model",
    "RankWarning",
    "SeparationWarning",
    "fit",
    "get_include",
    "hessian",
    "nll",
    "nll_and_gradient",
    "show_config",
    "special",
]

# These load on first use, most of them because they need an optional package.
_SUBMODULES = ("dask", "plot", "reference")
_ELSEWHERE = {
    "CrossValidation": "._api.cv",
    "LogisticRegression": "._sklearn.estimator",
    "LogisticRegressionCV": "._sklearn.estimator_cv",
    "Models": "._api.models",
    "Path": "._api.path",
    "Summary": "._api.summary",
    "fit_cv": "._api.cv",
    "fit_many": "._api.many",
    "fit_path": "._api.path",
    "fit_stream": "._api.stream",
    "load": "._api.archive",
}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f".{name}", __name__)
    if name in _ELSEWHERE:
        globals()[name] = getattr(import_module(_ELSEWHERE[name], __name__), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
