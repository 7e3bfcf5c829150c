"""The examples recover the coefficients that they drew their data from."""

import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["parquet_folder.py", "dask_cluster.py"])
def test_example(name):
    command = [sys.executable, EXAMPLES / name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    status, *lines = result.stdout.splitlines()
    assert status.startswith("converged")
    assert_allclose([float(line.split()[1]) for line in lines], [0.02, 0.15, 0.3, 0.6, 0.9], 0.2)
