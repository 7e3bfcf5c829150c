"""The choice of instruction set."""

import pytest
from helpers import run_python

import fastlogit
from fastlogit._kernels import simd


def test_baseline_is_always_available():
    assert "baseline" in simd.available()


@pytest.mark.parametrize("name", simd.available())
def test_environment_variable_forces_a_set(name):
    code = "from fastlogit._kernels import simd; print(simd.active())"
    assert run_python(code, FASTLOGIT_SIMD=name).strip() == name


def test_a_set_that_the_processor_lacks_is_refused():
    with pytest.raises(ValueError, match="avx1024"):
        simd.select("avx1024")


def test_show_config_names_the_set_and_the_threads(instruction_set, capsys):
    fastlogit.show_config()
    printed = capsys.readouterr().out.lower()
    assert instruction_set in printed
    assert "thread" in printed
