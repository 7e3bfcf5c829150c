"""Detunes the solvers, which may cost time and must never cost correctness."""

from importlib import import_module


def scale_tuning(factor, assign=setattr):
    """Multiplies every tuning constant. A test passes `monkeypatch.setattr`."""
    tuning = import_module("fastlogit._core.tuning")
    names = [name for name in vars(tuning) if name.isupper()]
    assert names
    for name in names:
        assign(tuning, name, factor * getattr(tuning, name))
