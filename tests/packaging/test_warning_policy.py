"""Another library's deprecation fails CI only. Any other warning fails everywhere."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPRECATIONS = {"DeprecationWarning", "FutureWarning"}
OTHERS = {"RuntimeWarning", "UserWarning", "RankWarning"}
TESTS = f"""
import warnings, pytest
from fastlogit import RankWarning

@pytest.mark.parametrize("category", [{", ".join(DEPRECATIONS | OTHERS)}])
def test(category):
    warnings.warn("Something", category)
"""


@pytest.mark.parametrize(("werror", "failures"), [("", OTHERS), ("1", OTHERS | DEPRECATIONS)])
def test_which_warnings_fail(werror, failures, tmp_path):
    for file in ("pyproject.toml", "tests/conftest.py"):
        shutil.copy(ROOT / file, tmp_path)
    (tmp_path / "test_it.py").write_text(TESTS)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "test_it.py"],
        cwd=tmp_path,
        env=os.environ | {"FASTLOGIT_WERROR": werror},
        capture_output=True,
        text=True,
    )
    for name in DEPRECATIONS | OTHERS:
        assert f"[{name}] {'FAILED' if name in failures else 'PASSED'}" in result.stdout
