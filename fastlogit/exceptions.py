"""The warnings that a fit can give."""


class ConvergenceWarning(UserWarning):
    """The fit stopped short of the optimum."""


class SeparationWarning(UserWarning):
    """Some columns predict the classes of some rows perfectly, so no finite optimum exists."""


class RankWarning(UserWarning):
    """Some unpenalised columns are combinations of earlier ones, and were dropped."""
