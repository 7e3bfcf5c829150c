"""Pictures of fits. Each function draws on `ax`, by default a new one, and returns it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ._api.options import require_count
from ._data.arrays import as_numbers
from ._data.inputs import pair_rows
from ._data.labels import encode
from ._data.optional import require
from ._objective.registry import find_family
from ._results.estimates import normal_quantile
from ._results.model import Model
from ._results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ._results.after.effects import MarginalEffects
    from ._results.scan import Scan

__all__ = [
    "calibration",
    "convergence",
    "cross_validation",
    "manhattan",
    "marginal_effects",
    "odds_ratios",
    "path",
    "qq",
]

MANY_DOTS = 5000
CHI_SQUARE_MEDIAN = 0.454936423119573  # On one degree of freedom.


def convergence(model: Model, ax: Axes | None = None) -> Axes:
    """The objective's estimated distance from its optimum, against the reads of X."""
    ax = _axes(ax)
    steps = [step for step in model.history if 0 < step.gap < np.inf]
    ax.plot([step.n_passes for step in steps], [step.gap for step in steps], marker="o", ms=4)
    ax.set(yscale="log", xlabel="Passes over X", ylabel="Estimated distance from the optimum")
    ax.locator_params(axis="x", integer=True)
    return ax


def path(path: Any, ax: Axes | None = None, *, labelled: int = 10) -> Axes:
    """Each coefficient of a `fit_path` against the strength of the penalty.

    The `labelled` coefficients that grow largest get a colour and a name.
    """
    ax = _axes(ax)
    n_strengths, width, n_features = path.coef.shape
    curves = path.coef.reshape(n_strengths, -1)
    sizes = abs(curves).max(axis=0)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    lines, names = [], []
    for index in order[:labelled]:
        k, j = divmod(index, n_features)
        lines += ax.plot(path.strengths, curves[:, index])
        names.append(f"{path.feature_names[j]}" + (f" ({path.classes[k]})" if width > 1 else ""))
    if len(rest := order[labelled:]):
        # One line with breaks, since thousands of separate ones are slow to draw.
        broken = np.vstack([curves[:, rest], np.full(len(rest), np.nan)]).T.ravel()
        strengths = np.tile(np.append(path.strengths, np.nan), len(rest))
        ax.plot(strengths, broken, color="0.75", linewidth=0.7, zorder=1)
    ax.axhline(0, color="0.3", linewidth=0.7)
    _strength_axis(ax, path.strengths)
    ax.set_ylabel("Coefficient")
    _legend(ax, lines, names)
    return ax


def cross_validation(cv: Any, ax: Axes | None = None) -> Axes:
    """The mean score of a `fit_cv`, within one standard error, and the chosen strength."""
    ax = _axes(ax)
    folds, mean = len(cv.scores), cv.scores.mean(axis=0)
    (line,) = ax.plot(cv.strengths, mean, marker="o", ms=3)
    if folds > 1:
        error = cv.scores.std(axis=0, ddof=1) / np.sqrt(folds)
        colour = line.get_color()
        ax.fill_between(cv.strengths, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
    chosen = ax.axvline(cv.strength, color="0.3", linestyle="--", linewidth=1)
    _strength_axis(ax, cv.strengths)
    ax.set_ylabel(f"Held-out {cv.scoring} (higher is better)", parse_math=False)
    _legend(ax, [line, chosen], ["mean ± standard error", f"chosen: {cv.strength:.3g}"])
    return ax


def odds_ratios(model: Model | Summary, ax: Axes | None = None, *, most: int = 30) -> Axes:
    """Each feature's odds ratio, with its interval if the fit has a covariance.

    Of more than `most` features, it shows those whose ratios are furthest from 1. A ratio of zero
    or infinity, from separation, is an arrowhead at the edge.
    """
    summary = model if isinstance(model, Summary) else model.summary()
    ax, compared = _axes(ax), summary._compared
    has_intervals = bool(np.isfinite(summary.std_error).any())
    terms = np.arange(summary._n_leading, len(summary.terms))
    if has_intervals:  # Leave out the aliased ones.
        terms = terms[
            (np.isfinite(summary.std_error) | np.isinf(summary.coef))[:, terms].any(axis=0)
        ]
    sizes = abs(summary.coef[:, terms]).max(axis=0)
    terms = np.sort(terms[np.argsort(-sizes, kind="stable")[:most]])

    places, lines = np.arange(len(terms)), []
    ratios = np.array([summary.odds_ratio, summary.odds_ratio_lower, summary.odds_ratio_upper])
    for position, k in enumerate(compared):
        heights = places + 0.7 * ((position + 0.5) / len(compared) - 0.5)
        ratio, lower, upper = ratios[:, k, terms].clip(1e-100, 1e100)  # A log axis has its limits.
        coef = summary.coef[k, terms]
        lines += ax.plot(np.where(np.isinf(coef), np.nan, ratio), heights, "o", ms=5)
        colour = lines[-1].get_color()
        if has_intervals:
            ax.hlines(heights, lower, upper, color=colour)
        for limit, edge, marker in ((-np.inf, 0.015, "<"), (np.inf, 0.985, ">")):
            if len(at := heights[coef == limit]):
                ax.plot([edge] * len(at), at, marker, c=colour, transform=ax.get_yaxis_transform())
    ax.axvline(1, color="0.3", linestyle="--", linewidth=1)
    ax.set(xscale="log", ylim=(max(len(terms), 1) - 0.5, -0.5))
    _plain_log_ticks(ax)
    ax.set_yticks(places, [summary.terms[j] for j in terms], parse_math=False)
    subject = f"of {compared[0]} " if len(compared) == 1 else ""
    interval = f", with {100 * summary.level:g}% interval" if has_intervals else ""
    ax.set_xlabel(f"Odds ratio {subject}against {summary.reference}{interval}", parse_math=False)
    if len(compared) > 1:
        _legend(ax, lines, [str(label) for label in compared.values()])
    return ax


def marginal_effects(effects: MarginalEffects, ax: Axes | None = None, *, most: int = 30) -> Axes:
    """The `most` largest results of `Model.marginal_effects`, with their intervals."""
    ax, compared, lines = _axes(ax), effects._compared, []
    terms = np.sort(np.argsort(-abs(effects.effect).max(axis=0), kind="stable")[:most])
    for k in compared:
        heights = np.arange(len(terms)) + 0.7 * ((k + 0.5) / len(compared) - 0.5)
        lines += ax.plot(effects.effect[k, terms], heights, "o", ms=5)
        ends = effects.ci_lower[k, terms], effects.ci_upper[k, terms]
        ax.hlines(heights, *ends, color=lines[-1].get_color())
    ax.axvline(0, color="0.3", linestyle="--", linewidth=1)
    ax.set_ylim(max(len(terms), 1) - 0.5, -0.5)
    ax.set_yticks(range(len(terms)), [effects.terms[j] for j in terms], parse_math=False)
    subject = f" of {compared[0]}" if len(compared) == 1 else ""
    ax.set_xlabel(f"Average effect on the probability{subject}", parse_math=False)
    _legend(ax, lines * (len(lines) > 1), [str(label) for label in compared.values()])
    return ax


def calibration(
    model: Model,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    bins: int = 10,
    offset: Any = None,
) -> Axes:
    """Each class's observed share against its mean prediction, in `bins` of equally many rows.

    The bars are Wilson's 95% intervals. A model with a formula needs no y.
    """
    require_count("bins", bins)
    if find_family(model._inference.family).has_groups:
        raise NotImplementedError("calibration is not for models that predict within groups.")
    formula, (per_row, _) = model._schema.formula, pair_rows(X, {"y": y})
    y = formula.response(formula.columns(X)) if y is None and formula else per_row["y"]
    predicted = model.predict_proba(X, offset)
    seen, codes, *_ = encode(y, "y", len(predicted))
    if strangers := {*seen.tolist()} - {*model.classes.tolist()}:
        raise ValueError(f"y must hold the model's labels, and {strangers.pop()!r} is not one.")
    ax, shown, lines = _axes(ax), range(len(model.classes) == 2, len(model.classes)), []
    for k in shown:
        p, is_own = predicted[:, k], (seen == model.classes[k])[codes]
        edges = np.quantile(p, np.linspace(0, 1, bins + 1)[1:-1])  # Equal predictions share a bin.
        places = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
        sizes = np.bincount(places)
        means, shares = np.bincount(places, p) / sizes, np.bincount(places, is_own) / sizes
        extra = normal_quantile(0.95) ** 2 / sizes
        middle, half = shares + extra / 2, np.sqrt(extra * (shares * (1 - shares) + extra / 4))
        lines += ax.plot(means, shares, "o-", ms=4)
        ends = (middle - half) / (1 + extra), (middle + half) / (1 + extra)
        ax.vlines(means, *ends, color=lines[-1].get_color())
    ax.axline((0, 0), slope=1, color="0.3", linestyle="--", linewidth=1)
    ax.set(xlabel="Mean predicted probability", ylabel="Observed share")
    _legend(ax, lines, [str(model.classes[k]) for k in shown])
    return ax


def manhattan(
    scan: Scan,
    ax: Axes | None = None,
    *,
    groups: Any = None,
    positions: Any = None,
    level: float = 0.05,
) -> Axes:
    """-log10 p of each candidate, with Bonferroni's threshold for this `level`.

    `groups`, such as chromosomes, stand side by side as they first occur, and `positions` place
    the candidates within them. Of several outcomes, each candidate shows its smallest p-value.
    """
    logs = np.atleast_2d(scan.log10_p)
    heights, count = -np.fmin.reduce(logs), logs.shape[1]
    places = np.arange(count) if positions is None else as_numbers(positions, "positions")
    if places.shape != (count,) or (groups is not None and len(groups) != count):
        raise ValueError(f"groups and positions need one value for each of {count:,} candidates.")
    names, codes, *_ = encode(np.zeros(count) if groups is None else groups, "groups", count)
    ax, start, ticks = _axes(ax), 0.0, {}
    members = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    for turn, own in enumerate(sorted(members, key=lambda own: own[0])):
        along = places[own] + (0 if groups is None else start - places[own].min())
        ax.plot(along, heights[own], ".", ms=3, color=f"C{turn % 2}", rasterized=count > MANY_DOTS)
        ticks[(start + along.max()) / 2] = str(names[codes[own[0]]])
        start = along.max() + 1
    tests = max(int(np.count_nonzero(~np.isnan(logs))), 1)
    ax.axhline(np.log10(tests / level), color="0.3", linestyle="--", linewidth=1)
    if groups is not None:
        ax.set_xticks(list(ticks), ticks.values(), parse_math=False)
    ax.set(xlabel="Candidate" if positions is None else "Position", ylabel="−log₁₀ p")
    return ax


def qq(scan: Scan, ax: Axes | None = None) -> Axes:
    """The sorted -log10 p against those of uniform p-values, and the median's inflation, λ."""
    is_tested = ~np.isnan(scan.statistic)
    if not is_tested.any():
        raise ValueError("The scan has no p-value to plot. See its `status`.")
    ax, seen = _axes(ax), -np.sort(scan.log10_p[is_tested])
    # The dots of large p-values lie on top of each other, so most are left out.
    ranks = np.unique(np.geomspace(1, len(seen), MANY_DOTS).round().astype(int))
    expected = np.log10(len(seen) / (ranks - 0.5))
    lines = ax.plot(expected, seen[ranks - 1], ".", ms=3)
    ax.axline((0, 0), slope=1, color="0.3", linestyle="--", linewidth=1)
    ax.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p")
    _legend(ax, lines, [f"λ = {np.median(scan.statistic[is_tested]) / CHI_SQUARE_MEDIAN:.3f}"])
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _strength_axis(ax: Axes, strengths: np.ndarray) -> None:
    if strengths.all():
        ax.set_xscale("log")
    elif strengths.any():
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0].min())
    ax.set_xlabel("Strength of the penalty")


def _plain_log_ticks(ax: Axes) -> None:
    """0.5, 1 and 2 read better than powers of ten."""
    ticker = require("matplotlib.ticker", "plot")
    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 0.7:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6))
    elif decades < 3:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def _legend(ax: Axes, lines: list[Any], names: list[str]) -> None:
    """Names are set afterwards, because matplotlib reads meaning into `$` and a leading `_`."""
    if lines:
        legend = ax.legend(lines, ["name"] * len(lines), fontsize="small")
        if len(lines) > 4 and ax.figure.get_constrained_layout():
            legend.set(loc="upper left", bbox_to_anchor=(1, 1))  # The layout makes room for it.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=name, parse_math=False)
