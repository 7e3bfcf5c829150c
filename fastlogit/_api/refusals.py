"""What a combination of a family, a block, a source and options cannot do."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.penalty import Penalty
from .options import Options
from .problem import Problem


def require_support(
    options: Options,
    *,
    absorbed: Sequence[str] = (),
    in_batches: bool = False,
    as_many: bool = False,
) -> None:
    """`absorbed` has the names of those columns, and `as_many` is for `fit_many`."""
    family = options.family_type
    asked = {
        "firth": options.firth,
        "absorb": bool(absorbed),
        "reference": options.reference is not None,
        "intercept=False": not options.intercept,
        "class_weight": options.class_weight is not None,
        "a stream or a Dask collection": in_batches,
        "fit_many": as_many,
    }
    for name in family.refuses:
        if asked[name]:
            advice = family.advice.get(name, "")
            raise ValueError(f"{family.title} regression does not take {name}. {advice}".strip())
    if absorbed and (in_batches or as_many):
        raise ValueError(
            "Only fit, fit_path and fit_cv absorb the names after |, and only in memory. Here, "
            f"add terms such as C({absorbed[0]})."
        )
    if absorbed and options.firth:
        raise ValueError(f"absorb does not take firth. Add terms such as C({absorbed[0]}).")


def require_firth_options(problem: Problem, penalty: Penalty, options: Options) -> None:
    if len(problem.classes) > 2:
        raise ValueError(
            f"firth=True is for two classes, and y has {len(problem.classes)}. "
            "In its place, a penalty (l2=1) also keeps the coefficients finite."
        )
    if not penalty.is_plain:
        raise ValueError("firth=True is a penalty of its own, and cannot take l1, l2 or bounds.")
    if options.solver != "auto":
        raise ValueError(f'firth=True has its own solver, and cannot use "{options.solver}".')
    if options.covariance == "robust":
        raise ValueError(
            'firth=True takes only covariance="classical", without clusters or sampling_weights: '
            "robust errors are far too small where the classes are separated."
        )


def require_groups(options: Options, has_groups: bool) -> None:
    if options.family_type.has_groups and not has_groups:
        raise ValueError("groups must tell which rows belong together.")
    if has_groups and not options.family_type.has_groups:
        raise ValueError(
            f'groups are not for family="{options.family}". For a model of each group, use '
            "fastlogit.fit_many, and for errors that allow for them, use clusters."
        )
