import os

import pytest

from fastlogit._kernels import simd
from fastlogit._sources.source import Source

# fastlogit itself warns in none of these categories.
DEPRECATIONS = (
    "DeprecationWarning",
    "PendingDeprecationWarning",
    "FutureWarning",
    "numpy.exceptions.VisibleDeprecationWarning",
)


def pytest_configure(config):
    """Another library's deprecation fails CI, which sets the variable. Elsewhere it is shown."""
    if os.environ.get("FASTLOGIT_WERROR") == "1":
        return
    ignored = [line for line in config.getini("filterwarnings") if line.startswith("ignore")]
    for line in [*(f"default::{name}" for name in DEPRECATIONS), *ignored]:  # The last one wins.
        config.addinivalue_line("filterwarnings", line)


@pytest.fixture(params=simd.available())
def instruction_set(request):
    """Run a test once under each instruction set that this machine has."""
    previous = simd.active()
    simd.select(request.param)
    yield request.param
    simd.select(previous)


@pytest.fixture
def sources_stay_apart(monkeypatch):
    """A small source would be fitted in memory, which would leave its reads untested."""
    monkeypatch.setattr(Source, "gathered", lambda source: source)
