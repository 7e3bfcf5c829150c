"""Which approximation of the Hessian is worth its price.

Times are nominal nanoseconds, as in `_objective/costs.pyx`. A sketch is a Hessian that is summed
over a draw of the rows. "Digits" are natural ones: d of them shrink the gap by exp(d).
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._core import tuning
from .._kernels.machine import memory_limit
from .._objective.costs import CALL, Shape, cholesky_time
from .._objective.evaluation import Structure
from .._objective.objective import Objective

DIAGONAL, SHARED, BLOCKS, COLUMNS, ROW_SPACE, WHOLE = Structure

# Memory.
MEMORY_SHARE = 0.25  # Of the limit, what one preconditioner may take.
SHARED_BYTES = 32  # For each entry of the block that all classes share.
BLOCK_BYTES = 24  # For each entry of each class's own block,
BLOCK_SCORE_BYTES = 4  # and for each score of each row.
COLUMNS_BYTES = 40  # For each entry of X, while it is copied by columns.
ROW_SPACE_BYTES = 32  # For each entry of the row space's matrix.

# The time to build a preconditioner. "Calls" are calls from Python, of `CALL` each.
ITERATION_CALLS = 2  # Around one iteration.
DRAW_CALLS = 4  # To draw a sketch's rows,
DRAW_ROW_TIME = 3  # with this for each row of X,
DRAW_ENTRY_TIME = 0.05  # and this for each dense entry.
BLOCK_ROW_TIME = 2  # For each row of X, to draw one more class's rows.
BLOCK_THREADS = 2  # The nominal machine factorises so many blocks at once.
SETUP_CALLS = 10  # To set up a copy by columns, or the row space.
COPY_ENTRY_TIME = 15  # For each entry of X, to copy it by columns.
UPKEEPS_IN_PRICE = (
    3  # A preconditioner that slows each iteration is charged for so many in advance.
)
ROW_PRODUCT_RATE = 160  # Dense columns times rows², in a nanosecond of the rows' inner products.
ROW_ENTRY_TIME = 20  # For each sparse entry, to prepare those products.
DENSE_PER_SPARSE = 4  # So many dense entries take as long as a sparse one does there.
ROW_MATRIX_TIME = 6  # For each entry of the row space's matrix, to fill it.
ROWS_FACTORISED = 0.7  # The share that is expected to stay in it, as well fitted rows drop out.

# The time that a preconditioner adds to an iteration.
SWEEP_ENTRY_TIME = 8  # For each entry of X and each score, in coordinate descent.
FACTOR_RATE = 4  # Entries of one large factor that a solve covers in a nanosecond,
BLOCK_RATE = 8  # and those of the classes' blocks.
PROXIMAL_FACTORINGS = 2  # Under L1 or bounds, each step updates the Hessian and factorises a part.
BLOCK_ENTRY_TIME = 0.3  # To read an entry of a block, in judging whether blocks are too slow,
SHARED_SCORE_TIME = 0.02  # and to apply an entry of the shared block to one more class.
MOST_SOLVE_ITERATIONS = 4  # Blocks save about half the passes, so a solve must not cost many.

# The size of a sketch.
ROWS_PER_UNKNOWN = 4  # The fewest, for each row of the matrix that is sketched,
BLOCK_ROWS_PER_UNKNOWN = 2  # or where each class draws rows of its own,
SPARE_ROWS = 200  # and so many more, which matter to a small matrix.
EXACT_SHARE = 0.6  # A sketch of more of the rows saves too little, so it becomes exact.
SIZE_STEP = 1.25  # The ratio between the sizes that are compared.
GROWTH = 1.3  # A sketch has at least so many times the rows of the one that it replaces,
STUCK_GROWTH = 8  # or so many where the solver is stuck.

# The passes that a fit takes with a sketch. Each divides the gap by about the sketch's rows for
# each parameter, over a discount.
DISCOUNT = 1.7
SAMPLE_DISCOUNT = 1.4  # Where the fit starts from the optimum on those same rows.
LEAST_SHRINKING = 1.3  # Even the smallest sketch is taken to divide the gap by this,
MOST_DIGITS_PER_PASS = 7  # and even the exact Hessian to gain no more digits than these.
BLOCK_NOISE_PASSES = 28  # Passes that blocks would lose if sketched from one row for each feature.
# A sample's optimum has a gap of about n_params / 2 · rows / sample's rows, and a proof needs
# about 1e-3. Their ratio is taken to be this times n_params · rows / sample's rows.
START_GAP_RATIO = 5000
ROUNDING_WEIGHT = 2  # Passes are whole, so their count rounded up weighs this against the count.
SAMPLE_PASSES = 5  # Over a sample, to fit it,
SAMPLE_CALLS = 20  # and the calls that this takes if the sample needs a plan of its own.

PROOF_FACTOR = 2  # A small fit that must be proved counts as so many times one that is rough.
AMPLE_BUDGET = 4  # With so many times its price to spend, the whole Hessian is never passed over.


class Price(NamedTuple):
    """The time to build a preconditioner."""

    fixed: float
    per_row: float = 0  # Of its sketch. Zero for a preconditioner that always reads all the rows.


class PreconditionerPlan(NamedTuple):
    structure: Structure
    rows: int  # In each block's sketch.
    time: float


def is_small(shape: Shape, is_rough: bool = False) -> bool:
    """Whether Python would cost more than a cleverer plan than Newton's method could save."""
    if shape.overhead:
        return False
    time = shape.newton_time() if is_rough else PROOF_FACTOR * shape.newton_time()
    return time < tuning.SMALL


def sketches_in_float32(objective: Objective) -> bool:
    return objective.data.is_moderate and objective.shape.dense == objective.shape.columns


class Prices:
    """The preconditioners that suit an objective and fit in memory, and what they cost."""

    def __init__(self, objective: Objective, extra_digits: float = 0.0) -> None:
        """`extra_digits` is the log of the usual tolerance over the fit's own."""
        self.extra_digits = extra_digits
        self.shape = shape = objective.shape
        self.is_smooth = objective.penalty.is_smooth
        self.iteration = shape.iteration_time(objective.use_float32)
        self.iteration_with_calls = self.iteration + ITERATION_CALLS * CALL
        self._entries = shape.rows * (1 + shape.dense + shape.entries)
        self._room = MEMORY_SHARE * memory_limit()
        self._gram_time = shape.gram_time(sketches_in_float32(objective))
        row_time = DRAW_ROW_TIME + DRAW_ENTRY_TIME * shape.dense
        self._draw_time = DRAW_CALLS * CALL + shape.rows * row_time
        offers = {
            DIAGONAL: self._diagonal_price(objective),
            SHARED: self._shared_price(),
            BLOCKS: self._blocks_price(),
            COLUMNS: self._columns_price(objective),
            ROW_SPACE: self._row_space_price(objective),
            WHOLE: self._whole_price(),
        }
        self.prices = {structure: price for structure, price in offers.items() if price is not None}

    def _diagonal_price(self, objective: Objective) -> Price:
        passes = tuning.BUNDLED_DIAGONAL if objective.is_bundled else 1
        return Price(ITERATION_CALLS * CALL + passes * self.iteration)

    def _suits_blocks(self, n_bytes: float, solve_time: float) -> bool:
        has_classes = self.shape.n_scores > 1
        is_quick = solve_time < MOST_SOLVE_ITERATIONS * self.iteration_with_calls
        return has_classes and self.is_smooth and n_bytes < self._room and is_quick

    def _shared_price(self) -> Price | None:
        shape = self.shape
        entries = shape.n_features**2
        solve_time = entries * (BLOCK_ENTRY_TIME + SHARED_SCORE_TIME * shape.n_scores)
        if not self._suits_blocks(SHARED_BYTES * entries, solve_time):
            return None
        return Price(
            fixed=self._draw_time + cholesky_time(shape.n_features),
            per_row=self._gram_time + shape.take_time(),
        )

    def _blocks_price(self) -> Price | None:
        shape = self.shape
        entries = shape.n_scores * shape.n_features**2
        n_bytes = BLOCK_BYTES * entries + BLOCK_SCORE_BYTES * shape.n_scores * shape.rows
        if not self._suits_blocks(n_bytes, BLOCK_ENTRY_TIME * entries):
            return None
        factoring = cholesky_time(shape.n_features) / BLOCK_THREADS
        each_block = CALL + BLOCK_ROW_TIME * shape.rows + factoring
        return Price(
            fixed=self._draw_time + shape.n_scores * each_block,
            per_row=shape.n_scores * (self._gram_time + shape.take_time()),
        )

    def _columns_price(self, objective: Objective) -> Price | None:
        is_suitable = objective.penalty.suits_coordinate_descent and objective.is_fused
        if not is_suitable or COLUMNS_BYTES * self._entries >= self._room:
            return None
        copying = SETUP_CALLS * CALL + COPY_ENTRY_TIME * self._entries
        return Price(copying + UPKEEPS_IN_PRICE * self.upkeep(COLUMNS))

    def _row_space_price(self, objective: Objective) -> Price | None:
        shape = self.shape
        size = shape.rows * max(shape.n_scores - 1, 1)
        is_suitable = self.is_smooth and objective.is_fused and size < shape.n_params
        if not is_suitable or ROW_SPACE_BYTES * size**2 >= self._room:
            return None
        multiplying = shape.dense * shape.rows**2 / ROW_PRODUCT_RATE
        preparing = ROW_ENTRY_TIME * shape.rows * (shape.entries + shape.dense / DENSE_PER_SPARSE)
        products = multiplying + preparing
        filling = ROW_MATRIX_TIME * size**2
        factoring = cholesky_time(ROWS_FACTORISED * size)
        return Price(SETUP_CALLS * CALL + products + filling + factoring)

    def _whole_price(self) -> Price | None:
        shape = self.shape
        if shape.hessian_bytes() >= self._room:
            return None
        factoring = cholesky_time(shape.n_params)
        return Price(
            fixed=self._draw_time + factoring + UPKEEPS_IN_PRICE * self.upkeep(WHOLE),
            per_row=shape.pairs * self._gram_time + shape.take_time(),
        )

    def upkeep(self, structure: Structure) -> float:
        """What a preconditioner adds to each iteration."""
        shape = self.shape
        if structure == DIAGONAL:
            return 0
        if structure == COLUMNS:  # Sparse entries count twice.
            return SWEEP_ENTRY_TIME * (self._entries + shape.rows * shape.entries) * shape.n_scores
        if structure == WHOLE:
            solving = shape.n_params**2 / FACTOR_RATE
            if self.is_smooth:
                return solving
            return solving + PROXIMAL_FACTORINGS * cholesky_time(shape.n_params)
        if structure == ROW_SPACE:  # Each solve also reads X, as an iteration does.
            return self.iteration_with_calls + (shape.rows * shape.n_scores) ** 2 / FACTOR_RATE
        return CALL + shape.n_features * shape.n_params / BLOCK_RATE

    def __contains__(self, structure: Structure) -> bool:
        return structure in self.prices

    def make(self, structure: Structure, rows: float) -> PreconditionerPlan:
        """A plan from so many rows, or from all of them where a sketch would save little."""
        price = self.prices[structure]
        is_exact = rows > EXACT_SHARE * self.shape.rows or not price.per_row
        rows = self.shape.rows if is_exact else int(rows)
        return PreconditionerPlan(structure, rows, price.fixed + rows * price.per_row)

    def least(self, structure: Structure) -> PreconditionerPlan:
        """The smallest sketch that is of any use."""
        unknowns = self.shape.n_params if structure == WHOLE else self.shape.n_features
        rows_for_each = BLOCK_ROWS_PER_UNKNOWN if structure == BLOCKS else ROWS_PER_UNKNOWN
        return self.make(structure, rows_for_each * unknowns + SPARE_ROWS)

    def iterations(self, plan: PreconditionerPlan, digits: float) -> float:
        """To shrink the gap by exp(digits), with a sketch of the whole Hessian."""
        rows = plan.rows if plan.rows < self.shape.rows else math.inf
        return digits / min(self._digits_per_pass(rows, DISCOUNT), MOST_DIGITS_PER_PASS)

    def _digits_per_pass(self, rows: float, discount: float) -> float:
        return math.log(max(rows / self.shape.n_params / discount, LEAST_SHRINKING))

    def _passes_from_sample(self, rows: int) -> float:
        """To fit a sample of so many rows, and then all the rows with its optimum and Hessian."""
        shape = self.shape
        digits = math.log(START_GAP_RATIO * shape.n_params * shape.rows / rows) + self.extra_digits
        passes = 1 + digits / self._digits_per_pass(rows, SAMPLE_DISCOUNT)
        passes = (passes + ROUNDING_WEIGHT * math.ceil(passes)) / (1 + ROUNDING_WEIGHT)
        passes += SAMPLE_PASSES * rows / shape.rows
        if not is_small(shape.but(rows=rows), is_rough=True):
            passes += SAMPLE_CALLS * CALL / self.iteration
        return passes

    def _total_time(self, plan: PreconditionerPlan, digits: float | None) -> float:
        """Of the build, and of the passes that depend on its size."""
        if plan.structure != WHOLE:  # The neglected coupling between classes soon dominates.
            passes = BLOCK_NOISE_PASSES * self.shape.n_features / plan.rows
        elif digits is None:
            passes = self._passes_from_sample(plan.rows)
        else:
            passes = self.iterations(plan, digits)
        return plan.time + passes * self.iteration

    def best(self, structure: Structure, budget: float, digits: float | None) -> PreconditionerPlan:
        """The size of sketch at which more rows would cost more than the passes that they save.

        Without `digits`, the fit starts from the optimum on those same rows.
        """
        least = self.least(structure)
        most_time = min(budget, self._total_time(least, digits))
        candidates, plan = [least], least
        while plan.rows < self.shape.rows and plan.time < most_time:
            plan = self.make(structure, SIZE_STEP * plan.rows)
            if plan.time <= budget:
                candidates.append(plan)
        return min(candidates, key=lambda candidate: self._total_time(candidate, digits))

    def _affordable(self, budget: float) -> list[Structure]:
        return [structure for structure in self.prices if self.least(structure).time <= budget]

    def first(self, highest: Structure = WHOLE) -> PreconditionerPlan:
        """The plan that a fit starts with."""
        iterations = tuning.FIRST_BUDGET if self.shape.dense else tuning.FIRST_SPARSE_BUDGET
        budget = iterations * self.iteration_with_calls
        allowed = [each for each in self._affordable(budget) if each <= highest and each != COLUMNS]
        return self.best(max(allowed, default=DIAGONAL), budget, digits=None)

    def next(
        self, current: PreconditionerPlan, budget: float, digits: float, is_stuck: bool = False
    ) -> PreconditionerPlan:
        """The best within the budget. It is never poorer than `current`, and so may exceed it."""
        affordable = self._affordable(budget)
        if ROW_SPACE in self and WHOLE in affordable:
            # Both are exact, unless some columns are far too stiff for their L2. So the cheaper
            # one will do, as long as the solver moves and the price matters.
            is_ample = AMPLE_BUDGET * self.least(WHOLE).time < budget
            if not is_stuck and not is_ample:
                dearer = max(ROW_SPACE, WHOLE, key=lambda each: self.least(each).time)
                affordable = [each for each in affordable if each != dearer]
        plan = self.best(max([current.structure, *affordable]), budget, digits)
        fewest_rows = (STUCK_GROWTH if is_stuck else GROWTH) * current.rows
        if plan.structure == current.structure and plan.rows < fewest_rows:
            return self.make(plan.structure, fewest_rows)
        return plan
