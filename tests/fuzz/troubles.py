"""The ways in which data is unkind. Each one changes a `Draft` in place."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse


@dataclass
class Draft:
    """Data in the making. X will be the dense columns, the sparse ones and the categories."""

    dense: np.ndarray
    sparse: sparse.csr_array
    scores: np.ndarray  # (rows, classes), from which the labels are drawn.
    digits: float  # How many may cancel, given the storage and the rank threshold.
    most_levels: int
    categories: list[np.ndarray] = field(default_factory=list)  # Codes.
    suspects: list[int] = field(default_factory=list)  # Dense columns that a trouble has touched.
    counts: np.ndarray | None = None  # (label vectors, rows, classes)
    weights: np.ndarray | None = None

    @property
    def n(self):
        return len(self.dense)

    def add(self, *columns):
        self.suspects += range(self.dense.shape[1], self.dense.shape[1] + len(columns))
        self.dense = np.column_stack([self.dense, *columns])

    def pick(self, rng, most=3):
        """A few dense columns, or now and then all of them."""
        p = self.dense.shape[1]
        columns = rng.permutation(p)[: p if rng.random() < 0.25 else rng.integers(1, most + 1)]
        self.suspects += columns[:most].tolist()
        return columns

    def add_signal(self, rng, column):
        self.scores += np.outer(column, rng.normal(size=self.scores.shape[1]))

    def add_category(self, rng, levels, skew):
        chances = np.arange(1.0, levels + 1) ** -skew
        codes = rng.choice(levels, self.n, p=rng.permutation(chances / chances.sum()))
        self.categories.append(np.unique(codes, return_inverse=True)[1])
        self.scores += rng.normal(0, 0.5, (levels, self.scores.shape[1]))[codes]

    def give_one_class(self, rng, rows):
        self.counts[:, rows] = np.eye(self.counts.shape[2])[rng.integers(self.counts.shape[2])]

    def some_rows(self, rng):
        """From one row to a fifth of them."""
        return rng.permutation(self.n) < (self.n / 5) ** rng.random()


def common_factors(rng, draft):
    rank = rng.integers(1, 11)
    factors = rng.normal(size=(draft.n, rank))
    draft.dense *= 10 ** -rng.uniform(0.5, 2.5)
    draft.dense += factors @ rng.normal(size=(rank, draft.dense.shape[1]))
    draft.add_signal(rng, factors[:, 0])


def near_duplicates(rng, draft):
    for j in draft.pick(rng)[:5]:
        noise = rng.normal(size=draft.n)
        draft.add(draft.dense[:, j] + 10 ** -rng.uniform(1, draft.digits) * noise)
        draft.add_signal(rng, noise * rng.integers(2))


def start_and_end_times(rng, draft):
    start = 10 ** rng.uniform(2, draft.digits) * rng.normal(size=draft.n)
    duration = rng.normal(size=draft.n)
    draft.add(start, start + duration)
    draft.add_signal(rng, 1.5 * duration)


def heavy_tails(rng, draft):
    columns = draft.pick(rng)
    values = draft.dense[:, columns]
    if rng.random() < 0.5:
        draft.dense[:, columns] = np.exp(rng.uniform(1, 3) * values / (values.std() or 1))
    else:
        draft.dense[:, columns] = values / abs(rng.normal(size=values.shape))


def outliers(rng, draft):
    for row in rng.integers(draft.n, size=rng.integers(1, 4)):
        draft.dense[row, draft.pick(rng)] *= 10 ** rng.uniform(2, draft.digits)


def huge_means(rng, draft):
    columns = draft.pick(rng)
    draft.dense[:, columns] += 10 ** rng.uniform(2, 1.7 * draft.digits, len(columns))


def mixed_units(rng, draft):
    span = rng.uniform(1, 6)
    draft.dense *= 10 ** rng.uniform(-span, span, draft.dense.shape[1])
    draft.sparse.data *= 10 ** rng.uniform(-2, 2, draft.sparse.shape[1])[draft.sparse.indices]


def rare_levels(rng, draft):
    draft.add_category(rng, rng.integers(3, max(min(draft.n // 3, draft.most_levels), 3) + 1), 1.3)


def sparse_counts(rng, draft):
    rates = 10 ** rng.uniform(-2, 0, draft.dense.shape[1])
    draft.dense = rng.poisson(rates * np.exp(draft.dense.clip(-3, 3))).astype(float)
    draft.sparse.data = np.minimum(rng.zipf(2.0, draft.sparse.nnz), 1000.0)


def aliasing(rng, draft):
    first, second = rng.integers(0, 4, (2, draft.n)).astype(float)
    copied = draft.dense[:, draft.pick(rng)[0]]
    kinds = [[-copied], [first, second, first + second], [np.full(draft.n, 3.0)], [0 * first]]
    draft.add(*kinds[rng.integers(len(kinds))])


def rare_class(rng, draft):
    rare, common = rng.permutation(draft.counts.shape[2])[:2]
    rows = rng.permutation(draft.n) >= rng.integers(2, 8)
    draft.counts[:, rows, common] += draft.counts[:, rows, rare]
    draft.counts[:, rows, rare] = 0


def complete_separation(rng, draft):
    n_classes = draft.counts.shape[2]
    columns = draft.dense[:, draft.pick(rng)[:3]]
    columns = (columns - np.median(columns, axis=0)) / (columns.std(axis=0) + 1e-30)
    scores = columns @ rng.normal(size=(columns.shape[1], n_classes))
    draft.counts[:] = np.eye(n_classes)[scores.argmax(axis=1)]


def separating_flag(rng, draft):
    rows = draft.some_rows(rng)
    draft.add(1.0 * rows)
    draft.give_one_class(rng, rows)


def separating_baseline(rng, draft):
    rows = draft.some_rows(rng)
    codes = np.where(rows, 0, rng.integers(1, 4, draft.n))
    draft.categories.append(np.unique(codes, return_inverse=True)[1])
    draft.give_one_class(rng, rows)


def separating_combination(rng, draft):
    rows, shared = draft.some_rows(rng), rng.integers(-20, 20, draft.n).astype(float)
    draft.add(shared, shared + rows * rng.integers(1, 4, draft.n))
    draft.give_one_class(rng, rows)


def separation_under_bounds(rng, draft):
    """The case gets one-sided bounds, which block some of these flags and not others."""
    for _ in range(3):
        separating_flag(rng, draft)


def infinite_threshold(rng, draft):
    """A flag tells which side of a threshold each row is on, so only the rest stay finite."""
    labels = draft.counts[0].argmax(axis=1)
    draft.add(1.0 * (labels > rng.integers(draft.counts.shape[2] - 1)))


def separating_end_level(rng, draft):
    """The rows of a flag all have the first level or the last, and maybe no other row has it."""
    n_classes, rows = draft.counts.shape[2], draft.some_rows(rng)
    end, neighbour = (0, 1) if rng.random() < 0.5 else (-1, -2)
    if n_classes > 2 and rng.random() < 0.5:
        draft.counts[..., neighbour] += draft.counts[..., end]
        draft.counts[..., end] = 0
    draft.add(1.0 * rows)
    draft.counts[:, rows] = np.eye(n_classes)[end]


def huge_weights(rng, draft):
    weights = np.ones(draft.n) if draft.weights is None else draft.weights
    kinds = [
        10 ** rng.uniform(3, 9),
        10 ** rng.uniform(-3, 4, draft.n),
        np.where(draft.some_rows(rng), 10 ** rng.uniform(3, 7), 1),
    ]
    draft.weights = weights * kinds[rng.integers(len(kinds))]


def zero_weights(rng, draft):
    """Those rows may also be blank, or wild."""
    rows = draft.some_rows(rng) if rng.random() < 0.5 else rng.random(draft.n) < 0.5
    draft.weights = np.where(rows, 0.0, 1 if draft.weights is None else draft.weights)
    draft.dense[rows] *= rng.choice([1, 0, 1e4])


def sorted_rows(rng, draft):
    order = np.argsort(draft.counts[0].argmax(axis=1) if rng.random() < 0.6 else draft.dense[:, 0])
    draft.dense, draft.sparse = draft.dense[order], draft.sparse[order]
    draft.categories = [codes[order] for codes in draft.categories]
    draft.counts = draft.counts[:, order]
    draft.weights = None if draft.weights is None else draft.weights[order]


# They apply in this order.
BEFORE_LABELS = (
    sparse_counts,
    common_factors,
    heavy_tails,
    near_duplicates,
    start_and_end_times,
    outliers,
    huge_means,
    mixed_units,
    rare_levels,
    aliasing,
)
SEPARATIONS = (
    complete_separation,
    separating_flag,
    separating_baseline,
    separating_combination,
    separation_under_bounds,
)
AFTER_LABELS = (rare_class, *SEPARATIONS, huge_weights, zero_weights, sorted_rows)
ORDINAL_SEPARATIONS = (infinite_threshold, separating_end_level)
