"""Installs what `make dist` built into clean environments outside the checkout."""

import re
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from fastlogit._kernels import simd

pytestmark = pytest.mark.wheel
ROOT = Path(__file__).parents[2]

FIT = """
import fastlogit, numpy as np
from scipy import sparse, special

rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 300)) * (rng.random((20_000, 300)) < 0.1)
y = X[:, 0] > rng.logistic(size=len(X))
for data in (X[:200, :3], X.astype("f4"), sparse.csr_array(X)):
    labels = y[: data.shape[0]]
    for model in (fastlogit.fit(data, labels, l2=1), fastlogit.fit(data, labels, l1=1)):
        assert model.converged
        fitted = special.expit(data @ model.coef[0] + model.intercept)
        assert abs(fitted.mean() - labels.mean()) < 1e-3
assert fastlogit.fit_many(X[:, :3], y, groups=np.arange(len(y)) % 5).converged.all()
assert fastlogit.fit(np.c_[:4.0], [0, 0, 1, 1]).separating == ("x0",)
"""
USE_THE_EXTENSION = """
import fastlogit, from_c, from_cython, numpy as np
assert np.isclose(from_c.sigmoid(np.log(3)), 0.75)
rng = np.random.default_rng(0)
X, y, coef = rng.normal(size=(50, 4)), rng.integers(3, size=50, dtype="i4"), rng.normal(size=(3, 5))
for data in (X, X.astype("f4", order="F"), X[::-1]):
    nll, gradient = from_cython.nll_and_gradient(data, y, coef)
    expected = fastlogit.nll_and_gradient(data, y, coef[:, 1:], coef[:, 0])
    assert np.isclose(nll, expected[0]) and np.allclose(gradient[:, 1:], expected[1], atol=1e-4)
"""


def run(environment, *arguments):
    command = [environment / "bin" / "python", "-I", *arguments]
    result = subprocess.run(command, cwd=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(environment, package):
    venv.create(environment, with_pip=True, symlinks=True)
    run(environment, "-m", "pip", "install", "--no-compile", package)
    return environment


def assert_usable(environment):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for code in (FIT, *examples[:1]):
        run(environment, "-c", code)


def built(pattern):
    (file,) = (ROOT / "dist").glob(pattern)
    return file


@pytest.fixture(scope="module")
def with_wheel(tmp_path_factory):
    return install(tmp_path_factory.mktemp("environment"), built("*.whl"))


def test_wheel(with_wheel):
    assert_usable(with_wheel)
    (package,) = with_wheel.glob("lib/*/site-packages/fastlogit")
    assert (package / "py.typed").exists()
    assert (package / "_kernels" / "simd.pyi").exists()
    code = "from fastlogit._kernels import simd; print(*simd.available())"
    assert tuple(run(with_wheel, "-c", code).split()) == simd.available()


def test_extension(with_wheel, tmp_path):
    source = shutil.copytree(ROOT / "examples" / "extension", tmp_path / "extension")
    run(with_wheel, "-m", "pip", "install", "--no-compile", "Cython>=3.1", "setuptools>=77")
    run(with_wheel, "-m", "pip", "install", "--no-build-isolation", source)
    run(with_wheel, "-c", USE_THE_EXTENSION)


@pytest.mark.parametrize("kind", ["sdist", "git"])
def test_from_source(kind, tmp_path):
    package = built("*.tar.gz") if kind == "sdist" else f"git+{ROOT.as_uri()}"
    assert_usable(install(tmp_path, package))
