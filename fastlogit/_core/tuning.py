"""The thresholds that were found by timing. They decide how long a fit takes, and never its answer.

Times are nominal nanoseconds. "Iterations" as a unit means the time of so many.
"""

# The solver's loop.
PROOF_LEAD = 1.0  # A proof is tried once its forecast is under this many goals.
FLOAT64_LEAD = 1.5  # Passes leave float32 when the next forecast should be under this many.
FLOAT32_FLOOR = 1e-11  # They also do under this relative estimate, which is mostly rounding.
HESSIAN_REUSE = 1e-7  # Under this relative estimate, Newton's method keeps its last Hessian.
PAIR_COST = 2.0  # Of a pass's time, what each parameter must have to pay for one more pair.
FEWEST_PAIRS = 4.0
PATIENCE = 5.0  # Iterations without progress that make a stall.
SLOW_BELOW = 1e-4  # Under this share of the null model's loss, estimates should fall quickly,
SLOW_ITERATIONS = 6.0  # and after so many more iterations separation is looked for.

# Preconditioners.
SMALL = 250_000.0  # An exact Newton iteration that takes less needs no plan.
FIRST_BUDGET = 10.0  # Iterations that the first preconditioner may cost, on dense rows.
FIRST_SPARSE_BUDGET = 4.0
REBUILD_BUDGET = 1.0  # A later one may cost this share of the time so far.
REVIEW_CALLS = 12.0  # Calls from Python that the passes between two reviews cost at least,
REVIEW_SHARE = 0.2  # and their least share of the time since the last build.
NEWTON_COST = 4.0  # An exact Hessian that costs fewer iterations is formed at every step.
CRAWL = 100.0  # Under L1, with more iterations than this to go, coordinate descent takes over.
LONG_RUN = 500.0  # After so many iterations, the rate no longer excuses a poor preconditioner.
SHORT_STEP = 0.3  # A step that is cut shorter shows that the preconditioner is out of date.
ROWS_PER_PARAMETER = 8.0  # With fewer, a sample's optimum is a poor start.
SAMPLE_TOLERANCE = 0.2  # A sample is fitted to this share of its own sampling error.
RESEMBLANCE = 2.0  # The ratio of diagonals within which one Hessian may stand for another.
STIFFNESS = 1e5  # A column with this many times the usual curvature gets an exact block.
FLOAT32_SKETCH_PIVOT = 1e-5  # Under these pivots, float32's rounding would distort a direction.
FLOAT32_PASS_PIVOT = 1e-7
ROW_SPACE_BUDGET = 60.0  # Iterations that a start from the products of wide rows may cost.
BUNDLED_DIAGONAL = 12.0  # Iterations that a diagonal costs, where it slows a whole bundle's read.
FACTORS = 32.0  # The rank of the preconditioner for wide dense rows.

# Dual ascent.
DUAL_WIDTH = 0.15  # The fewest coefficients, for each entry of X, at which it is used,
DUAL_ASPECT = 4.0  # or else the fewest columns for each row.
DUAL_EPOCHS = 60.0  # If it would need more, the core takes over.
DUAL_LEAD = 0.5  # A proof is tried once the next epoch should move under this many goals.

# Blocks that are eliminated.
ELIMINATION_FALL = (
    0.02  # The share that the objective falls by before the preconditioner is rebuilt.
)
SCHUR_BUDGET = 60.0  # For each row, what a factor's dense block may cost to form and to factorise.
WEAK_AFTER = 20.0  # Products for two digits that show factors too weakly connected for a diagonal.
DENSE_THRESHOLDS = 60.0  # More are eliminated as a chain,
BORDER_COLUMNS = 1500.0  # unless the columns are more than this and than they are.

# Proofs.
PROOF_BUDGET = 0.7  # Iterations that the first proof's Gram matrix may cost.
PROOF_MARGIN = 0.08  # A slope this near its L1 is corrected with those in the model.
PROOF_ROWS = 4.0  # The fewest rows, for each of its parameters, that a proof moves.

# Working sets.
WORKING_SET_FEATURES = 200.0  # Fewer columns are never worth one.
DENSE_MARGIN = 0.04  # A column whose slope is this near its L1 is taken in.
SPARSE_MARGIN = 0.08  # Sparse columns near it are mostly rare, and cost little.
WORKING_SET_TOLERANCE = 1e-4  # For the rounds that still leave many columns out.
PATH_RUN = 12.0  # Strengths that share a working set.
SLIDING_POINTS = 8.0  # Of those, how many a sliding factor is counted on to serve,
SLIDING_PASSES = 8.0  # and the passes that each then takes.
SLIDING_SIZE = 4.0  # It may have so many entries for each product of a pass.
