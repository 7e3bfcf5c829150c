"""The directions that move no margin of some rows, which `Family.ties` has prepared.

A Gram matrix only names suspects. Their residuals are then computed from the rows, so that the
verdict does not depend on the matrix's rounding, and so not on the storage or the size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._core.diagonal import Diagonal
from .._core.krylov import conjugate_gradients
from .._core.penalty import Penalty
from .._core.preconditioner import Preconditioner
from .._kernels.linalg import cholesky, explain, multiply, multiply_transposed, unfold_pairs
from .._kernels.machine import memory_limit
from .._kernels.predict import Output
from .._objective.batch import Batch
from .._objective.block import MAX_PRODUCTS, Elimination
from .._objective.costs import cholesky_time
from .._objective.evaluation import Data, Request, Sketch, Structure
from .._objective.objective import NonFiniteError, Objective

DEPENDENT = 1e-7  # A column is a combination of earlier ones if it is this near one, as in R.
SUSPECT = 1e-9  # A relative pivot that may be a Gram matrix's rounding.
NEGLIGIBLE = 1e-9  # A term's share of a relation.
OUTLYING = 1e3  # A row this many times longer than usual is shortened, lest it hide the others.
MAX_ROUNDS = 4  # Of computing residuals.
MAX_FACTORING_TIME = 1e9  # Nominal nanoseconds, or about 6,000 columns.
RELATION_COST = 30  # In factors, of finding and checking a relation for every column.
MAX_PROBES = 12  # Relations that are found one by one where that is exceeded.
PROBING_SHARE = 8  # A probe by conjugate gradients may cost one part in so many of a factor,
FEWEST_PRODUCTS = 50  # and is not tried with fewer products than this.
SPARE_ROWS = 500  # Of a sample, beyond twice the coefficients.
ROUNDING = 1e-13  # Of a product with the Gram matrix.


@dataclass
class NullSpace:
    """Masks and vectors are (features, scores)."""

    dependent: np.ndarray  # Holding these at zero leaves no such direction, if `basis` is known.
    support: np.ndarray  # The coefficients that some direction moves.
    basis: Any  # Sparse (dependent, coefficients). None where it is too large to find.
    project: Callable[[np.ndarray], np.ndarray]  # To a direction, in a way that leaves those alone.

    def generic(self) -> np.ndarray:
        """A direction that moves all the support."""
        return self.project(np.random.default_rng(0).uniform(1, 2, self.support.shape))


def null_space(ties: Data, free: np.ndarray) -> NullSpace:
    """Among the `free` coefficients. Healthy rows cost one small sample, which has full rank."""
    products = _factoring_time(ties, free) / ties.shape.iteration_time(False) / PROBING_SHARE
    if products < FEWEST_PRODUCTS:
        return _by_sampling(ties, free)
    return _by_probing(ties, free, int(min(products, MAX_PRODUCTS)))


def sample_has_full_rank(data: Data, as_ties: Callable[[Batch], Batch], free: np.ndarray) -> bool:
    """False also where no sample is worth trying."""
    rows = _sample_size(data, free)
    if data.shape.rows < 4 * rows or _factoring_time(data, free) > rows * data.shape.pass_time(
        False
    ):
        return False
    return _has_full_rank(as_ties(data.sample(rows)), free)


def _sample_size(data: Data, free: np.ndarray) -> int:
    """A larger sample misses fewer rare levels, which may save a costly read."""
    return 2 * int(free.sum()) + SPARE_ROWS + int(data.shape.overhead / data.shape.gram_time(False))


def _has_full_rank(ties: Data, free: np.ndarray) -> bool:
    """Beyond doubt."""
    return cholesky(_gram(ties, free), dropping=True) > SUSPECT


def _by_sampling(ties: Data, free: np.ndarray) -> NullSpace:
    shape, size, rows = ties.shape, int(free.sum()), _sample_size(ties, free)
    if not size:
        return _spanned_by(free, np.empty(0, np.intp), [])
    sample = ties.sample(rows) if shape.overhead or shape.rows > 4 * rows else ties
    if size < shape.rows * shape.n_scores and _has_full_rank(sample, free):
        return _spanned_by(free, np.empty(0, np.intp), [])
    sizes = _typical_sizes(sample, free)
    if sample is not ties:
        free = _by_factoring(sample.map(_tamed, sizes), free).support
    return _by_factoring(ties.map(_tamed, sizes), free)


def _precedence(ties: Data, places: np.ndarray) -> np.ndarray:
    """The order in which to judge these coefficients. A block's go first, so a term depends."""
    if ties.block is None:
        return np.arange(len(places))
    return np.argsort(~ties.block.owns(ties.shape)[places], kind="stable")


def _factoring_time(ties: Data, free: np.ndarray) -> float:
    """Infinite where it is too long, or would not fit in memory."""
    size = int(free.any(axis=1).sum()) * free.shape[1]
    # Columns beyond the rows are surely dependent, and each one's relation is dense.
    surplus = max(int(free.sum()) - ties.shape.rows * free.shape[1], 0)
    time = cholesky_time(size) * (1 + RELATION_COST * surplus / max(size, 1))
    is_possible = time < MAX_FACTORING_TIME and 32 * size**2 < memory_limit() / 2
    return time if is_possible else math.inf


def _gram(ties: Data, free: np.ndarray) -> np.ndarray:
    """In the order of the flattened coefficients."""
    features, n_scores = np.flatnonzero(free.any(axis=1)), free.shape[1]
    with np.errstate(all="ignore"):
        gram = unfold_pairs(ties.reduce(Batch.block_hessian, None, features), n_scores)
    if not np.isfinite(gram.diagonal()).all():
        raise NonFiniteError
    if n_scores == 1:
        return gram
    order = np.arange(len(gram)).reshape(n_scores, -1).T[free[features]]
    return gram[np.ix_(order, order)]


def _typical_sizes(sample: Any, free: np.ndarray) -> np.ndarray:
    """The median magnitude of each free feature's entries, or infinity."""
    design = sample.design.take(np.flatnonzero(sample.weights)[:: 1 + sample.shape.rows // 500], 1)
    columns = abs(design.to_csr().tocsc())
    columns.eliminate_zeros()
    counts = np.diff(columns.indptr)
    ordered = columns.data[np.lexsort((columns.data, np.repeat(np.arange(len(counts)), counts)))]
    medians = np.append(ordered, 0)[columns.indptr[:-1] + counts // 2]
    return np.where((counts > 0) & free.any(axis=1), medians.clip(1e-150, 1e150), np.inf)


def _tamed(batch: Batch, sizes: np.ndarray) -> Batch:
    norm = sizes[:, None] ** -2
    squares = batch.design.apply(norm, Output.SQUARED_SCORES, threads=batch.threads)[0]
    usual = OUTLYING**2 * (1 + batch.shape.dense + batch.shape.entries)
    return batch.changed(weights=batch.weights / np.fmax(squares[:, 0] / usual, 1).clip(max=1e300))


def _by_factoring(ties: Data, free: np.ndarray) -> NullSpace:
    """Each suspect is replaced by its residual on earlier columns, until the verdict is clear."""
    places = np.flatnonzero(free)
    if not len(places):
        return _spanned_by(free, places, [])
    gram = _gram(ties, free)
    if ties.block is not None:
        order = _precedence(ties, places)
        places, gram = places[order], gram[np.ix_(order, order)]
    squares = gram.diagonal().copy()
    floors, replaced, residuals = DEPENDENT**2 * squares, places[:0], gram[:0]
    for rounds_left in range(MAX_ROUNDS, -1, -1):
        factor = gram.copy()
        cholesky(factor, True, np.maximum(floors, SUSPECT * gram.diagonal()))
        is_dropped = factor.diagonal() == 0
        dropped = np.flatnonzero(is_dropped & (squares > 0))
        relations = -explain(factor, dropped)
        relations[np.arange(len(dropped)), dropped] = 1
        weights, relations[:, replaced] = np.ascontiguousarray(relations[:, replaced]), 0
        relations += multiply(weights, residuals) if len(replaced) else 0
        if (gram.diagonal() <= floors)[dropped].all() or not rounds_left:
            break
        stays = ~np.isin(replaced, dropped)
        replaced = np.append(replaced[stays], dropped)
        residuals = np.vstack([residuals[stays], relations])
        products = ties.reduce(_products, places, relations)
        products[:, replaced] = multiply_transposed(products, residuals)
        gram[dropped], gram[:, dropped] = products, products.T

    effects = abs(relations) * np.sqrt(squares)
    relations[effects <= NEGLIGIBLE * effects.max(axis=1, keepdims=True, initial=0)] = 0
    empty = places[squares == 0]
    return _spanned_by(free, empty, [(places[dropped], places, relations)])


def _products(batch: Batch, places: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The Hessian at zero times each of `vectors`, whose entries are at these `places`."""
    shape, products = batch.shape, np.zeros(vectors.shape)
    step = max(1, 2**22 // shape.n_params)
    for first in range(0, len(vectors), step):
        some = vectors[first : first + step]
        lines = np.zeros((len(some), shape.n_features, shape.n_scores))
        lines.reshape(len(some), -1)[:, places] = some
        stacked = lines.swapaxes(0, 1).reshape(shape.n_features, -1).copy()
        for rows in batch.design.chunks(stacked.shape[1]):
            part: Any = batch.take(rows)
            changes = part.design.apply(stacked, threads=batch.threads)[0]
            changes, shares = changes.reshape(len(changes), len(some), -1), np.array(0.25)
            if shape.n_scores > 1:
                shares = (part.offset == 0)[:, None]
                shares = shares / np.maximum(shares.sum(axis=2, keepdims=True), 1)
                changes -= (shares * changes).sum(axis=2, keepdims=True)
            changes *= shares * part.weights[:, None, None]
            sums = part.design.apply_transposed(changes.reshape(len(changes), -1), batch.threads)
            sums = sums.reshape(shape.n_features, len(some), -1).swapaxes(0, 1)
            products[first : first + step] += sums.reshape(len(some), -1)[:, places]
    return products


def _spanned_by(free: np.ndarray, empty: np.ndarray, groups: list[tuple[Any, ...]]) -> NullSpace:
    """From the places of empty columns, and groups of (dependent places, places, relations)."""
    dependent, support = np.zeros((2, *free.shape), bool)
    leaders = np.concatenate([empty, *(group[0] for group in groups)])
    if not len(leaders):
        return NullSpace(dependent, support, np.empty((0, free.size)), np.zeros_like)
    from scipy import sparse

    identity = sparse.eye_array(free.size, format="csr")
    parts = [sparse.csr_array(relations) @ identity[places] for _, places, relations in groups]
    basis = sparse.vstack([identity[empty], *parts], format="csr")[np.argsort(leaders)]
    dependent.flat[leaders] = support.flat[basis.indices[basis.data != 0]] = True
    return NullSpace(dependent, support, basis, lambda v: (v[dependent] @ basis).reshape(v.shape))


class _Prober:
    """A random vector, less what the rows determine of it, shows which columns are involved."""

    def __init__(self, ties: Data, free: np.ndarray, products: int) -> None:
        self.zero, self.products = np.zeros(free.shape), products
        self.rng = np.random.default_rng(0)
        tamed = ties.map(_tamed, _typical_sizes(ties.sample(SPARE_ROWS), free))
        self.rows = Objective(tamed, Penalty(self.zero))
        self.sums = self.rows.evaluate(self.zero, Request(sketch=Sketch(Structure.DIAGONAL)))
        if not np.isfinite(self.sums.diagonal).all():
            raise NonFiniteError
        self.sizes = np.sqrt(self.sums.diagonal)

    def probe(self, among: np.ndarray) -> np.ndarray:
        vector = self.rng.uniform(1, 2, among.shape) / np.where(among, self.sizes, 1)
        return self.project(vector, among)

    def project(self, vector: np.ndarray, among: np.ndarray) -> np.ndarray:
        preconditioner, vector = (
            self._preconditioner(Penalty(self.zero, None, ~among)),
            vector * among,
        )
        whole = (abs(vector) * self.sizes).max()
        for forcing in (1e-20, 1e-6):  # Past rounding, a singular system would diverge.
            product = self.rows.answer(self.zero, vector, np.inf, False, False).gradient
            if not (abs(product) > ROUNDING * whole * self.sizes)[among].any():
                break
            vector = vector - self._solve(preconditioner, product, forcing)
        return np.where(abs(vector) * self.sizes > DEPENDENT * whole, vector, 0)

    def _preconditioner(self, pins: Penalty) -> Preconditioner:
        if self.rows.block is not None:
            return self.rows.block.eliminate(self.rows, pins, self.zero)
        return Diagonal(pins, self.sums.first, self.sums.diagonal, np.empty((0, 2), np.intp))

    def _solve(
        self, preconditioner: Preconditioner, vector: np.ndarray, forcing: float
    ) -> np.ndarray:
        if isinstance(preconditioner, Elimination):
            return preconditioner.solve_exactly(self.rows, self.zero, vector, forcing)
        return conjugate_gradients(
            self.rows, preconditioner, self.zero, vector, forcing, self.products
        )


def _by_probing(ties: Data, free: np.ndarray, products: int) -> NullSpace:
    prober = _Prober(ties, free, products)
    is_empty = free & (prober.sizes == 0)
    empty, everywhere = np.flatnonzero(is_empty), np.arange(free.size)
    found = prober.probe(free & ~is_empty)
    involved = found != 0
    if _factoring_time(ties, involved) < math.inf:
        inner = _by_sampling(ties, involved)
        dependent = np.flatnonzero(inner.dependent)
        return _spanned_by(free, empty, [(dependent, everywhere, inner.basis)])
    leaders, relations = [], np.empty((0, free.size))
    for _ in range(MAX_PROBES):  # The last column of a relation depends on the earlier ones.
        left = found != 0
        places = np.flatnonzero(left)
        leaders.append(places[_precedence(ties, places)[-1]])
        relation = found.ravel() / found.flat[leaders[-1]]
        relations = np.vstack([relations - relations[:, leaders[-1:]] * relation, relation])
        left.flat[leaders[-1]] = False
        if not (found := prober.probe(left)).any():
            return _spanned_by(free, empty, [(np.array(leaders), everywhere, relations)])

    def project(vector: np.ndarray) -> np.ndarray:
        return prober.project(vector, involved) + vector * is_empty

    return NullSpace(is_empty, is_empty | involved, None, project)
