"""Seeded unkind problems, judged by an oracle that shares no code with the package.

    make fuzz ARGS="--seed 1 --cases 2000"
    make fuzz ARGS="--seed 1 --only 17 342"

To debug one case, with PYTHONPATH=tests:

    from fuzz.calls import prepare
    from fuzz.cases import make_case

    call = prepare(make_case(1, 17))  # A functools.partial: see its func, args and keywords.
    result = call()

`cases` and `troubles` draw a case, `calls` hands it to the package, and `judge` holds the result
against the oracle, which is `problem`, `optimum` and `diagnosis`.
"""
