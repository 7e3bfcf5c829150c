import pytest

from fastlogit._kernels import simd


@pytest.fixture(params=simd.available())
def instruction_set(request):
    """Run a test once under each instruction set that this machine has."""
    previous = simd.active()
    simd.select(request.param)
    yield request.param
    simd.select(previous)
