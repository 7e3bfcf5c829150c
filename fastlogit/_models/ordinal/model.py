"""What an ordinal fit returns."""

from __future__ import annotations

from ..._results.model import Model


class OrdinalModel(Model):
    """Proportional odds: P(y ≤ classes[k]) = sigmoid(thresholds[k] - x·coef - offset).

    Attributes
    ----------
    thresholds : (K - 1,), rising. The summary has them first, with their errors.
    covariance : of the features, after a row and a column of NaN for the intercept

    The others are those of `Model`. `coef` is (1, p), and `intercept` is zero.
    """
