"""Seeded unkind problems of every model, judged by an oracle that shares no code with the package.

    make fuzz ARGS="--seed 1 --cases 1000 --models ordinal scan"
    make fuzz ARGS="--seed 1 --only 17 342"

To debug one case, with PYTHONPATH=tests:

    from fuzz.calls import prepare
    from fuzz.mixture import draw_case

    call = prepare(draw_case(1, 17))  # A functools.partial: see its func, args and keywords.
    result = call()

| job        | files                                                                          |
| ---------- | ------------------------------------------------------------------------------ |
| Drawing    | `mixture` picks a model. `cases` draws a `case` from its entry in `recipes`,   |
|            | with `troubles`, and `structures` adds its groups, factors or candidates.      |
| Calling    | `calls` hands a case to the package.                                           |
| The oracle | `losses` describes each loss, and `problem` poses it. `optimum`, `diagnosis`,  |
|            | `errors` and `firth` work from those alone.                                    |
| Judging    | `judge` runs a case and gathers the `findings` of `verdicts`, `scans`, `uses`, |
|            | and `equalities`, which fits one of its `twins`.                               |

A new model needs a loss, a function that poses it, and a recipe.
"""
