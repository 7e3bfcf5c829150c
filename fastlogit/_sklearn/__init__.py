"""scikit-learn estimators: a thin layer over the fitting functions."""

from .._data.optional import require

require("sklearn", "sklearn")
