import pytest

from fastlogit._kernels import simd
from fastlogit._sources.source import Source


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
