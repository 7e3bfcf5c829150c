"""scikit-learn estimators: a thin layer over the fitting functions."""

from .._api.optional import require

require("sklearn", "sklearn")
