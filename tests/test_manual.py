"""The manual's examples run."""

import re
import runpy
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    exec(compile(code, page.name, "exec"), {"__name__": "manual"})


def test_model_per_group():
    models = runpy.run_path(str(ROOT / "examples/model_per_group.py"))["models"]
    assert len(models) == 16
    assert models.converged.all()


def test_scan_of_plink_files(tmp_path):
    example = runpy.run_path(str(ROOT / "examples/scan_plink.py"))
    found = example["scan_study"](example["write_study"](tmp_path / "study.bed", 600, 2100))
    assert found.log10_p.argmin() == 0
    assert found.converged.all()
    assert 590 < found.n.mean() < 598
