"""Each part of the core by itself, against NumPy and SciPy."""

import numpy as np
import pytest
from helpers import assert_close, draw_labels
from scipy import optimize, sparse
from scipy.special import expit, softmax

from fastlogit._api.options import Options
from fastlogit._api.posing import read_problem
from fastlogit._core.certificate import Proof
from fastlogit._core.diagonal import Diagonal, exclusive_runs
from fastlogit._core.directions import Nesterov, Newton
from fastlogit._core.evaluator import Evaluator
from fastlogit._core.grouped import Grouped
from fastlogit._core.groups import GroupPenalty
from fastlogit._core.krylov import conjugate_gradients
from fastlogit._core.lbfgs import LBFGS
from fastlogit._core.loss import make_loss
from fastlogit._core.orthant import Orthant
from fastlogit._core.penalty import Penalty
from fastlogit._core.preconditioner import Dense
from fastlogit._core.proximal import Proximal
from fastlogit._core.solver import Event, Solver, Status, direction_for, null_start
from fastlogit._objective.columns import ColumnHessian
from fastlogit._objective.evaluation import Evaluation, Request, Sketch, Structure
from fastlogit._objective.objective import Objective
from fastlogit._objective.row_space import RowSpace
from fastlogit._solvers.preconditioners import ThroughRows

NO_RUNS = np.empty((0, 2), np.intp)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)) + RNG.normal(size=(300, 1))
Y = draw_labels(RNG, X @ [1, -1, 0, 0.5])
A = np.column_stack([np.ones(len(X)), X])


def batch_of(X, y):
    return read_problem(X, y, weights=None, offset=None, options=Options()).data


def penalty_of(l2=0.0, l1=None, bounds=(-np.inf, np.inf), shape=(5, 1)):
    def spread(value, intercept):
        return np.vstack([np.full((1, shape[1]), intercept), np.full(shape, float(value))[1:]])

    limits = None if l1 is None else (spread(l1, 0), *map(spread, bounds, (-np.inf, np.inf)))
    return Penalty(spread(l2, 0), limits)


def value_of(theta, penalty):
    z, theta = A @ theta.ravel(), theta.reshape(-1, 1)
    l1 = 0 if penalty.is_smooth else (penalty.l1 * abs(theta)).sum()
    return np.logaddexp(0, z).sum() - z @ Y + (penalty.l2 * theta**2).sum() / 2 + l1


def optimum_of(penalty):
    """By SciPy, on the positive and negative parts of the coefficients."""
    l1, lower, upper = (each.ravel() for each in penalty.limits or penalty_of(l1=0).limits)
    smooth = Penalty(penalty.l2)

    def split(parts):
        theta = parts[:5] - parts[5:]
        slope = A.T @ (expit(A @ theta) - Y) + penalty.l2.ravel() * theta
        value = value_of(theta, smooth) + np.tile(l1, 2) @ parts
        return value, np.append(l1 + slope, l1 - slope)

    sides = zip(np.r_[lower, -upper].clip(0), np.r_[upper, -lower].clip(0), strict=True)
    return optimize.minimize(split, np.zeros(10), jac=True, bounds=list(sides), tol=1e-15).fun


def hessian_of(A, theta, l2):
    """Feature by feature, as the core lays coefficients out."""
    if theta.shape[1] == 1:
        blocks = (expit(A @ theta) * expit(-A @ theta))[:, :, None]
    else:
        p = softmax(A @ theta, axis=1)
        blocks = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None])
    whole = np.einsum("ij,ikl,im->jkml", A, blocks, A).reshape(theta.size, theta.size)
    return whole + np.diag(l2.ravel())


class NumPyRows(Evaluator):
    """The core needs nothing of a storage but this."""

    def answer(self, theta, step, limit, wants_diagonal, wants_hessian):
        z = A @ theta
        h, loss = expit(z) * expit(-z), float(np.logaddexp(0, z).sum() - z[:, 0] @ Y)
        if step is None:
            return Evaluation(loss, 0, 0, A.T @ (expit(z) - Y[:, None]), hessian=A.T @ (h * A))
        moved = (A @ step).clip(-limit, limit)
        divergence = (h * moved**2 * (1 + abs(moved))).sum() / 2
        sums = A.T @ (h * moved), None, (A * A).T @ h
        return Evaluation(loss, divergence, abs(A @ step).max(), *sums)


def binomial():
    return make_loss(1, np.bincount(Y).astype(float), False)


PENALTIES = {
    "none": penalty_of(),
    "l2": penalty_of(3),
    "l1": penalty_of(l1=8),
    "elastic net in a box": penalty_of(2, 3, (-0.3, 0.4)),
    "bounds that exclude zero": penalty_of(0, 0, (0.2, np.inf)),
}
each_penalty = pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)


def grouped(l2=0.0, l1=8.0):
    penalty = penalty_of(l2, l1)
    return GroupPenalty(penalty.l2, penalty.limits, None, np.array([0, 1, 1, 2, 2]))


def run_newton(penalty, tol=1e-10, max_iter=50, proves=True):
    solver = Solver(binomial(), penalty, NumPyRows(5, 1), tol=tol, max_iter=max_iter)
    solver.use_newton()
    solver.proves, solver.proves_itself = proves, True
    solver.start()
    assert solver.run() == Event.DONE
    return solver


@each_penalty
def test_the_solver_runs_on_any_evaluator(penalty):
    solver = run_newton(penalty)
    assert solver.status == Status.CONVERGED
    assert solver.value == pytest.approx(optimum_of(penalty), rel=1e-9)
    assert solver.value == pytest.approx(value_of(solver.theta, penalty), rel=1e-13)


@each_penalty
def test_a_proof_describes_the_point_that_met_its_goal(penalty):
    solver = run_newton(penalty, tol=1e-4)
    proof = solver.proof
    assert (proof.value, proof.gap) == (solver.value, solver.gap)
    assert proof.divergence == solver.divergence
    assert proof.value - optimum_of(penalty) * (1 + 1e-12) <= proof.gap <= 1e-4 * proof.value
    solver.start()
    assert solver.proof is None


def test_there_is_no_proof_short_of_the_goal_or_from_an_estimate():
    penalty = PENALTIES["l2"]
    early = run_newton(penalty, max_iter=1)
    assert not early.prove(early.evaluator, early.preconditioner)
    assert early.gap < np.inf and early.proof is None
    assert run_newton(penalty, proves=False).proof is None


def test_python_can_neither_make_nor_alter_a_proof():
    for make in (Proof, lambda: Proof(object()), lambda: Proof.__new__(Proof)):
        with pytest.raises(TypeError, match="Only the certificate"):
            make()
    with pytest.raises(TypeError):
        type("Derived", (Proof,), {})
    solver = run_newton(PENALTIES["l2"])
    for name in ("gap", "divergence", "value"):
        with pytest.raises(AttributeError):
            setattr(solver.proof, name, 0.0)
    with pytest.raises(AttributeError):
        solver.proof = None


@pytest.mark.parametrize(("relaxed_l2", "is_near"), [(3 - 1e-6, True), (2, False)])
def test_the_proof_of_a_lower_objective_bounds_this_one(relaxed_l2, is_near):
    penalty = PENALTIES["l2"]
    solver = run_newton(penalty, proves=False)
    solver.tol = 1e-6
    assert not solver.prove_by_relaxed(None)
    assert solver.prove_by_relaxed(run_newton(penalty_of(relaxed_l2)).proof) == is_near
    assert (solver.proof is not None) == is_near
    if is_near:
        lower = optimum_of(penalty_of(relaxed_l2))
        assert solver.value - lower * (1 + 1e-12) <= solver.proof.gap <= 1e-6 * solver.value


@pytest.mark.parametrize("l2", [0, 2])
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_groups_gap_is_never_under_the_true_distance(l2, steps):
    def value(theta):
        norms = np.linalg.norm(theta[1:].reshape(2, 2), axis=1)
        return value_of(theta, penalty_of(l2)) + 8 * norms.sum()

    best = optimize.minimize(value, np.ones(5), tol=1e-12).fun
    solver = run_newton(grouped(l2), 1e-14, steps)
    solver.prove(solver.evaluator, solver.preconditioner)
    assert solver.value - best * (1 + 1e-12) <= solver.gap < solver.value


@each_penalty
@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("rows", [40, 300])
def test_the_gap_is_never_under_the_true_distance(penalty, steps, rows):
    """Wherever the solver is, whichever rows move, and however wrong the preconditioner."""
    data, best = batch_of(X, Y), optimum_of(penalty)
    part, gaps = data.take(np.arange(rows)), []
    for error in (1, 0.1, 7):
        solver = Solver(binomial(), penalty, Objective(data, penalty), tol=1e-14, max_iter=steps)
        solver.use_newton()
        solver.start()
        while solver.run() != Event.DONE:
            pass
        preconditioner = Dense(penalty).load(error * part.hessian(solver.theta))
        preconditioner.is_exact = True
        solver.prove(Objective(part, penalty), preconditioner)
        assert solver.gap >= solver.value - best - 1e-12 * best
        gaps.append(solver.gap)
    if steps == 3 and rows == 300:
        assert gaps[0] < 2 * (solver.value - best) + 1e-9 * best


@pytest.mark.parametrize("kind", [Newton, Nesterov, LBFGS, Orthant, Proximal])
def test_each_direction_reaches_the_optimum_under_a_fixed_preconditioner(kind):
    penalty = PENALTIES["elastic net in a box" if kind in (Orthant, Proximal) else "l2"]
    objective = Objective(data := batch_of(sparse.csr_array(X), Y), penalty)
    sums = objective.evaluate(np.zeros((5, 1)), Request(sketch=Sketch(Structure.DIAGONAL)))
    preconditioner = Diagonal(penalty, sums.first, sums.diagonal, NO_RUNS)
    solver = Solver(binomial(), penalty, objective, tol=1e-13, max_iter=500)
    solver.proves = False
    direction = LBFGS(penalty, 3) if kind is LBFGS else kind(penalty)
    solver.use(ColumnHessian(penalty, data) if kind is Proximal else preconditioner, direction)
    solver.start()
    assert (solver.run(), solver.status) == (Event.DONE, Status.CONVERGED)
    assert value_of(solver.theta, penalty) == pytest.approx(optimum_of(penalty), rel=1e-10)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kind", ["dense", "conjugate gradients", "through the rows"])
def test_exact_preconditioners_solve_the_hessian(kind, classes):
    rng, n_scores = np.random.default_rng(1), 1 if classes == 2 else classes
    wide, shape = rng.normal(size=(12, 20)), (21, n_scores)
    penalty = Penalty(np.full(shape, 1e-2))
    objective = Objective(data := batch_of(wide, np.arange(12) % classes), penalty)
    theta, vector = (penalty.project(rng.normal(0, 0.1, shape)) for _ in range(2))
    sums = objective.evaluate(theta, Request(sketch=Sketch(Structure.DIAGONAL)))
    if kind == "dense":
        solved = Dense(penalty).load(data.hessian(theta)).solved(vector)
    elif kind == "through the rows":
        solved = ThroughRows(penalty, sums, theta, RowSpace(data)).solved(vector)
    else:
        preconditioner = Diagonal(penalty, sums.first, sums.diagonal, NO_RUNS)
        solved = conjugate_gradients(
            objective, preconditioner, theta, vector, forcing=1e-24, max_products=500
        )
    hessian = hessian_of(np.column_stack([np.ones(12), wide]), theta, penalty.l2)
    assert_close(solved.ravel(), np.linalg.solve(hessian, vector.ravel()), 1e-8)


def test_the_diagonal_is_exact_on_one_factor():
    levels = np.eye(6)[np.arange(300) % 6]
    penalty, theta = penalty_of(2, shape=(7, 1)), np.linspace(-1, 1, 7)[:, None]
    objective = Objective(batch_of(sparse.csr_array(levels), Y), penalty)
    sums = objective.evaluate(theta, Request(sketch=Sketch(Structure.DIAGONAL)))
    preconditioner = Diagonal(
        penalty, sums.first, sums.diagonal, exclusive_runs(objective.neighbours())
    )
    hessian = hessian_of(np.column_stack([np.ones(300), levels]), theta, penalty.l2)
    assert_close(preconditioner.solved(theta**2), np.linalg.solve(hessian, theta**2))


def test_pinned_coefficients_stay_at_zero_whatever_the_bounds():
    penalty = penalty_of(0, 0, (0.5, 2), shape=(3, 3)).pin(np.s_[:, 1])
    start = null_start(make_loss(3, np.array([10.0, 20, 40]), False), penalty)
    assert_close(start, [[np.log(0.5), 0, np.log(2)], [0.5, 0, 0.5], [0.5, 0, 0.5]])


def test_kkt_ratios_count_only_slopes_that_have_room():
    penalty = penalty_of(0, 2, (0, np.inf))
    theta, gradient = np.c_[[0.0, 1, 0, 0, 0]], np.c_[[1.0, 0, -3, -1, 5]]
    assert penalty.kkt_ratio(theta, gradient).tolist() == [np.inf, np.inf, 1.5, 0.5, 0]


def test_each_penalty_names_its_direction():
    kinds = [(PENALTIES["l2"], Newton, Newton), (PENALTIES["l1"], Proximal, Orthant)]
    for penalty, with_hessian, with_diagonal in [*kinds, (grouped(), Grouped, Grouped)]:
        assert type(direction_for(penalty)) is with_hessian
        assert type(direction_for(penalty, has_only_diagonal=True)) is with_diagonal


def test_each_penalty_says_what_a_proof_corrects_and_what_a_path_keeps():
    smooth, lasso, groups = PENALTIES["l2"], PENALTIES["l1"], grouped()
    theta, gradient = np.c_[[1.0, 1, -1, 0, 0]], np.c_[[0.0, -8, 8, 7.9, 1]]
    moved = np.c_[[-1.0, 2, 3, 4, 0]]
    for penalty, corrected, kept in [
        (smooth, [0, 1, 2, 3, 4], [-1, 2, 3, 4, 0]),
        (lasso, [0, 1, 2, 3], [-1, 2, 0, 0, 0]),
        (groups, [0], [-1, 2, 3, 0, 0]),
    ]:
        assert penalty.features_to_correct(theta, gradient, 0.1).tolist() == corrected
        assert penalty.keep_support(moved, theta).ravel().tolist() == kept
    sizes = lasso.l1[:, 0] / 0.5
    assert lasso.entry_slopes(gradient, sizes, 0.5).max() == 0.5
    assert groups.entry_slopes(gradient, sizes, 0.5).max() == pytest.approx(0.5 * 2**0.5)


def test_parts_that_do_not_fit_are_refused():
    smooth, lasso = PENALTIES["l2"], PENALTIES["l1"]
    with pytest.raises(ValueError, match="do not fit"):
        Solver(binomial(), smooth, NumPyRows(6, 1), tol=1e-6, max_iter=5)
    with pytest.raises(ValueError, match="do not fit"):
        Solver(binomial(), lasso, NumPyRows(5, 1), tol=1e-6, max_iter=5).use(
            Dense(lasso), Orthant(lasso)
        )
    for penalty, kind in [(smooth, Proximal), (lasso, Newton), (grouped(), Proximal)]:
        solver = Solver(binomial(), penalty, NumPyRows(5, 1), tol=1e-6, max_iter=5)
        with pytest.raises(ValueError, match="do not fit"):
            solver.use(Dense(penalty), kind(penalty))
