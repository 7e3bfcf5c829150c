"""What each model's cases are drawn from. The numbers are relative chances."""

from typing import NamedTuple

from . import troubles as unkind

ARRAYS = {"C": 5, "Fortran": 2, "float32": 2, "integer": 1}
STORAGES = ARRAYS | {"CSR": 4, "CSC": 1, "pandas": 2, "polars": 1}
PENALTIES = {"none": 4, "l2": 5, "l1": 4, "elastic net": 2, "per column": 3}
MANY = {"many stacked": 3, "many groups": 4, "many labels": 4, "many weights": 2}
TROUBLES = unkind.BEFORE_LABELS + unkind.AFTER_LABELS


class Recipe(NamedTuple):
    entries: dict
    storages: dict = STORAGES
    classes: dict = {2: 1}  # noqa: RUF012
    penalties: dict = PENALTIES | {"none": 12}
    troubles: tuple = TROUBLES
    largest: tuple[int, int] | None = None  # (rows, columns), where the oracle is slow.
    most_levels: int = 300  # Coefficients of one categorical column.
    takes_counts: bool = True
    takes_no_intercept: bool = False
    takes_solver: bool = True  # And bounds.


RECIPES = {
    # Tests pin cases of this one by their seed and index, so it must keep drawing the same.
    "logit": Recipe(
        entries={"fit": 52, "estimator": 8, "path": 10, "cv": 4, "stream": 11, "dask": 2} | MANY,
        classes={2: 13, 3: 4, 4: 1, 5: 1, 6: 1},
        penalties=PENALTIES,
        takes_no_intercept=True,
    ),
    "ordinal": Recipe(
        entries={"fit": 60, "path": 10, "cv": 4, "stream": 11, "dask": 2} | MANY,
        classes={2: 5, 3: 7, 4: 4, 6: 2, 12: 1},
        troubles=TROUBLES + unkind.ORDINAL_SEPARATIONS,
        largest=(1500, 400),
        most_levels=100,
        takes_counts=False,
    ),
    "conditional": Recipe(
        entries={"fit": 80, "path": 14, "cv": 6},
        largest=(600, 400),
        most_levels=40,
        takes_counts=False,
    ),
    "absorbed": Recipe(
        entries={"fit": 80, "path": 14, "cv": 6},
        storages={"pandas": 2, "polars": 1},
        largest=(800, 300),
        most_levels=20,
    ),
    "firth": Recipe(
        entries={"fit": 70, "stream": 11, "dask": 2} | MANY,
        penalties={"none": 1},
        largest=(400, 5),
        most_levels=8,
        takes_no_intercept=True,
        takes_solver=False,
    ),
    "scan": Recipe(
        entries={"scan": 1},
        penalties={"none": 1},
        troubles=tuple(each for each in TROUBLES if each is not unkind.huge_weights),
        largest=(500, 4),
        most_levels=6,
        takes_counts=False,
        takes_solver=False,
    ),
}
