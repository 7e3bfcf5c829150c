"""Fits beside absorbed factors: which rows tell anything, what they determine, and the optimum."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._core import tuning
from .._core.directions import Newton
from .._core.krylov import conjugate_gradients
from .._core.lbfgs import LBFGS
from .._core.penalty import Penalty
from .._core.solver import Event, Status
from .._diagnosis.pairs import SATURATED
from .._kernels.graphs import Outcome, drop_constant_levels, find_components
from .._kernels.linalg import cholesky_solve
from .._objective.batch import Batch
from .._objective.elimination import Elimination, Factors
from .._objective.objective import NonFiniteError, Objective
from .control import Control, Iteration, Solution
from .driver import STATUSES, make_solver
from .proofs import MAX_PRODUCTS

PAIRS = 12
LEVEL = 1e-7  # A margin this small beside a direction's largest is rounding.
MOVED = 1e-4  # The same for a term, after conjugate gradients.
FAINT = 1e-9  # A row with less probability of being wrong may escape a proof.
MAX_GUESSES = 4
DIGITS = 1e-8  # What conjugate gradients leave of a variance. A robust one keeps its root.


class Absorption(NamedTuple):
    solution: Solution  # Its theta is far along the directions in which rows are separated.
    optimum: np.ndarray  # Of the rows that are left,
    system: System  # which are its own.
    signs: np.ndarray  # For each feature, that of a level whose outcome never varies, else zero.
    is_used: np.ndarray  # For each sparse column, whether it is a level that they have.
    undetermined: np.ndarray  # A direction that moves just the terms that have no finite estimate.


class System:
    """Linear systems in the Hessian of some rows."""

    def __init__(
        self, data: Batch, penalty: Penalty, factors: Factors, is_weak: bool = False
    ) -> None:
        self.objective, self.data, self.factors = Objective(data, penalty), data, factors
        self.is_weak, self.theta = is_weak, np.full(penalty.shape, np.nan)

    def at(self, theta: np.ndarray) -> Elimination:
        if not np.array_equal(theta, self.theta):
            self.objective.n_passes += 1
            self.metric = Elimination(
                self.objective.penalty, self.data, self.factors, theta, self.is_weak
            )
            self.theta = theta
            if not self.metric.is_finite:
                raise NonFiniteError
        return self.metric

    def weaken(self) -> None:
        if self.factors.wide and not self.is_weak:
            self.is_weak, self.theta = True, self.theta * np.nan

    def solve(self, theta: np.ndarray, vector: np.ndarray, forcing: float = 1e-20) -> np.ndarray:
        if not self.factors.wide:
            return self.at(theta).solved(vector)
        metric, before = self.at(theta), self.objective.n_passes
        most = MAX_PRODUCTS if self.is_weak else int(-np.log10(forcing) * tuning.WEAK_AFTER / 4) + 1
        found = conjugate_gradients(self.objective, metric, theta, vector, forcing, most)
        if self.is_weak or self.objective.n_passes - before < most:
            return found
        self.weaken()
        return self.solve(theta, vector, forcing)

    def inverse_columns(self, theta: np.ndarray, terms: np.ndarray, is_whole: bool) -> np.ndarray:
        """Those of some terms. Unless `is_whole`, only the terms' own rows need be right."""
        columns = np.zeros((len(terms), len(theta)))
        columns[np.arange(len(terms)), terms] = 1
        if is_whole or self.factors.wide:
            return np.transpose(
                [
                    self.solve(theta, own[:, None], DIGITS ** (1 + is_whole / 2))[:, 0]
                    for own in columns
                ]
            ).reshape(len(theta), -1)
        cholesky_solve(self.at(theta).factor, inner := columns.take(self.factors.block, axis=1))
        columns[:, self.factors.block] = inner
        return columns.T

    def level_part(
        self, theta: np.ndarray, vector: np.ndarray, forcing: float = 1e-24
    ) -> np.ndarray:
        """A direction that moves no row that has weight, and that is `vector` if that is one."""
        self.objective.n_passes += 1
        self.data.read(
            self.data.threads, False, theta, vector, product=(moved := np.empty(vector.shape))
        )
        return vector - self.solve(theta, moved + self.objective.penalty.l2 * vector, forcing)

    def undetermined(self, theta: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Of such a direction that involves as many of these terms as any can, their part."""
        probe, found = np.zeros((2, *theta.shape))
        sizes = np.sqrt(self.data.flat().diagonal(probe, False)[terms])
        sizes[sizes == 0] = 1
        probe[terms] = np.random.default_rng(0).uniform(1, 2, sizes.shape) / sizes
        part = self.level_part(theta, probe, MOVED**4)[terms]
        found[terms] = part * (abs(part) * sizes > MOVED)
        return found

    def with_pins(self, features: np.ndarray) -> System:
        other = System(self.data, self.objective.penalty.pin(features), self.factors, self.is_weak)
        other.objective.n_passes = self.objective.n_passes
        return other


def solve_absorbed(data: Batch, penalty: Penalty, factors: Factors, control: Control) -> Absorption:
    outcomes, passes = _outcomes(data), 0
    stages: list[
        tuple[np.ndarray, np.ndarray]
    ] = []  # Directions, and the rows that each separates.
    signs, aliased, is_weak = np.zeros(len(penalty.l2), np.int8), None, False
    while True:
        before = outcomes > 0
        rounds = drop_constant_levels(factors.codes, outcomes, factors.size)
        if rounds.any():
            stages.append((_outwards(rounds, factors), np.flatnonzero(before & (outcomes == 0))))
            signs[factors.first :] += np.sign(rounds)
        if not outcomes.any():
            raise ValueError(
                "No row is left to fit: within the absorbed levels the outcome never varies, or "
                "the other columns predict it perfectly. Absorb fewer columns, or add l2."
            )
        rest = data.reweighted((outcomes > 0).astype(float)) if stages else data
        is_used = np.zeros(factors.size, bool)
        is_used[factors.codes if outcomes.all() else factors.codes.compress(outcomes, axis=0)] = (
            True
        )
        system = System(rest, penalty.pin(_redundant(factors, outcomes, is_used)), factors)
        system.objective.n_passes, system.is_weak, start = passes, is_weak, _start(rest, factors)
        identified, dependent = _without_aliased(system, start)
        aliased = dependent if aliased is None else aliased
        solution, found = _minimise(
            identified, identified.objective.penalty.project(start), control
        )
        passes, is_weak = identified.objective.n_passes, identified.is_weak
        if found is None:
            break
        stages.append(found)
        outcomes[found[1]] = 0

    theta, undetermined = solution.theta, np.zeros(penalty.shape)
    if len(dependent) > len(aliased):
        free = np.setdiff1d(factors.terms[penalty.is_movable()[factors.terms, 0]], aliased)
        undetermined = system.with_pins(aliased).undetermined(theta, free)
    for direction, rows in reversed(stages):
        direction[factors.terms] *= undetermined[factors.terms] != 0
        part = data.take(rows)
        lacking = SATURATED - _margins(part, theta, part.offset)
        theta = theta + direction * max((lacking / _margins(part, direction)).max(), 0)
    status = (
        "separated" if undetermined.any() and solution.status == "converged" else solution.status
    )
    far = solution._replace(theta=theta, status=status, aliased=tuple(aliased.tolist()))
    return Absorption(far, solution.theta, identified, signs, is_used, undetermined)


def _outcomes(data: Batch) -> np.ndarray:
    if data.labels is None:
        found = Outcome.FAILURE * (data.shares[:, 0] < 1) + Outcome.SUCCESS * (
            data.shares[:, 0] > 0
        )
    else:
        found = data.labels.astype(np.uint8) + np.uint8(Outcome.FAILURE)
    return (found if data.weights is None else found * (data.weights > 0)).astype(np.uint8)


def _outwards(rounds: np.ndarray, factors: Factors) -> np.ndarray:
    """Each level that never varies outweighs all the later ones that may share a row with it."""
    later = (abs(rounds).max() - abs(rounds)).astype(float)
    sizes = (1 + later) * np.exp(np.minimum(later * np.log(max(len(factors.spans) - 1, 1)), 100))
    return np.pad(np.sign(rounds) * sizes, (factors.first, 0))[:, None]


def _redundant(factors: Factors, outcomes: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """The intercept, the levels with no row, and one in each component of a factor with another.

    For two factors that leaves their rank exactly. More can be redundant in other ways too.
    """
    levels = [np.arange(span.start, span.stop) for span in factors.spans]
    pins = [own[~is_used[own]] for own in levels]
    for index, own in enumerate(own[is_used[own]] for own in levels):
        roots = (
            find_components(factors.codes, k, index, outcomes, factors.size) for k in range(index)
        )
        pins.append(
            max(
                (own[np.unique(each[own], return_index=True)[1]] for each in roots),
                key=len,
                default=own[:0],
            )
        )
    return np.append(0, factors.first + np.concatenate(pins))


def _start(data: Batch, factors: Factors) -> np.ndarray:
    """Each level of the largest factor at its own log-odds, less its mean offset."""
    codes, weights = factors.codes[:, 0].astype(np.intp), data.weights

    def totals(values: np.ndarray | None) -> np.ndarray:
        both = values if weights is None else weights if values is None else weights * values
        return np.bincount(codes, both, factors.size)[factors.spans[0]]

    trials, successes = (
        totals(None),
        totals(data.labels if data.shares is None else data.shares[:, 0]),
    )
    prior, theta = data.class_weights.sum() / len(codes) / 2, np.zeros((data.shape.n_features, 1))
    theta[factors.features(0), 0] = np.log((successes + prior) / (trials - successes + prior)) * (
        trials > 0
    )
    if data.offset is not None:
        theta[factors.features(0), 0] -= totals(data.offset[:, 0]) / np.where(trials > 0, trials, 1)
    return theta


def _without_aliased(system: System, theta: np.ndarray) -> tuple[System, np.ndarray]:
    """The block shows most. What a wide factor aliases takes a solve for each."""
    factors, penalty = system.factors, system.objective.penalty
    terms = factors.terms[penalty.is_unpenalised()[factors.terms, 0]]
    aliased = np.intersect1d(system.at(theta).dependent, terms)
    while True:
        system = system.with_pins(aliased) if len(aliased) else system
        free = np.setdiff1d(terms, aliased)
        involved = (
            np.flatnonzero(system.undetermined(theta, free)) if factors.wide and len(free) else ()
        )
        if not len(involved):
            return system, aliased
        aliased = np.union1d(aliased, involved[-1:])


def _minimise(
    system: System, start: np.ndarray, control: Control
) -> tuple[Solution, tuple[np.ndarray, np.ndarray] | None]:
    """And a direction with the rows that it separates, if there is one."""
    objective, penalty, found, status = system.objective, system.objective.penalty, None, None
    solver, direction = make_solver(objective, control), LBFGS(penalty, PAIRS)
    solver.is_watched = solver.keeps_start = True
    solver.may_separate, solver.looseness, built_at = False, 1, 0
    # L-BFGS cannot follow the changing curvature of many small levels that the metric leaves out.
    newton, is_newton = Newton(penalty), bool(system.factors.wide)
    solver.use(system.at(start), newton if is_newton else direction)
    solver.start(start)
    while not (found or status):
        before = objective.n_passes
        if (event := solver.run()) == Event.DONE:
            break
        if event == Event.METRIC:
            direction.scale, built_at = 1, solver.n_iter
            solver.use(system.at(solver.theta), newton if is_newton else direction)
        elif event == Event.ITERATED:
            control.history.append(Iteration(*solver.history(solver.n_iter - 1)[0]))
            if control.callback and control.callback(control.history[-1], solver.theta):
                status = "stopped"
            if objective.n_passes - before > tuning.WEAK_AFTER:
                system.weaken()
            age, first = solver.n_iter - built_at, solver.history(built_at)[0][0]
            has_moved = first > (1 + tuning.ABSORBED_FALL) * solver.value
            solver.wants_metric = is_newton or (has_moved and age >= 3)
            is_newton |= solver.n_iter >= PAIRS
        elif not solver.prove(objective, system.at(theta := solver.theta), MAX_PRODUCTS):
            step, is_newton = system.solve(theta, -solver.gradient), True
            found = _separation(system, step, _margins(system.data, step) > 0.1)
    if solver.status == Status.NOT_FINITE:
        raise NonFiniteError
    status, theta = status or STATUSES.get(solver.status, "separated"), solver.theta
    if status in ("converged", "stalled"):
        is_far = _margins(system.data, theta, system.data.offset) > -np.log(
            FAINT if status == "converged" else 1e-3
        )
        found = _separation(system, theta, is_far)
    return Solution(theta, solver.value, status, solver.gap), found


def _margins(data: Batch, theta: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
    """By how much each row's own class leads. It is zero for a row that has both, or none."""
    scores, outcomes = (
        data.design.apply(theta, offset=offset, threads=data.threads)[0],
        _outcomes(data),
    )
    return scores[:, 0] * np.array([0.0, -1, 1, 0]).take(outcomes)


def _separation(
    system: System, guess: np.ndarray, is_suspect: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The part of `guess` that leaves the other rows level, if no suspect row loses by it."""
    data, zero = system.data, np.zeros(guess.shape)
    is_live = _outcomes(data) > 0
    for _ in range(MAX_GUESSES):
        if not is_suspect.any():
            return None
        level = data.flat(weights=(is_live & ~is_suspect).astype(float))
        ties = System(level, system.objective.penalty, system.factors, system.is_weak)
        direction = ties.level_part(zero, guess)
        gains, scale = _margins(data, direction), abs(_margins(data, guess)[is_suspect]).max()
        moves = data.design.apply(direction, threads=data.threads)[0][is_live & ~is_suspect]
        if gains.max() < MOVED * scale or abs(moves).max(initial=0) > LEVEL * gains.max():
            return None
        if gains.min() >= -LEVEL * gains.max():
            return direction, np.flatnonzero(gains > MOVED * gains.max())
        is_suspect = is_suspect & (gains > 0)
    return None
