"""Scans PLINK files, a block of variants at a time: python scan_plink.py [study.bed]

It needs `pip install bed-reader`. Without a path, it writes a small study and scans that.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from bed_reader import open_bed, to_bed

import fastlogit

BLOCK = 2000


def write_study(path: Path, people: int = 2000, variants: int = 3000) -> Path:
    """The first variant raises the risk, and one call in a hundred is missing."""
    rng = np.random.default_rng(0)
    calls = rng.binomial(
        2, np.append(0.3, rng.uniform(0.01, 0.5, variants - 1)), (people, variants)
    )
    sex = rng.integers(1, 3, people)
    is_case = 0.8 * calls[:, 0] + 0.5 * sex - 2 > rng.logistic(size=people)
    calls = np.where(rng.random(calls.shape) < 0.01, np.nan, calls)
    to_bed(path, calls, properties={"sex": sex, "pheno": (1 + is_case).astype(str)})
    return path


def scan_study(path: Path) -> fastlogit.Scan:
    with open_bed(path) as bed:
        # PLINK writes 1 for a control, 2 for a case, and 0 or -9 for unknown.
        status = np.select([bed.pheno == "1", bed.pheno == "2"], [0, 1], np.nan)
        sex = np.where(bed.sex == 0, np.nan, bed.sex)[:, None]
        starts = range(0, bed.sid_count, BLOCK)
        blocks = (bed.read(np.s_[:, first : first + BLOCK], dtype="int8") for first in starts)
        found = fastlogit.scan(sex, status, blocks, missing="drop")
        found.names = tuple(bed.sid)
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(scan_study(Path(sys.argv[1]) if sys.argv[1:] else write_study(Path(folder, "a.bed"))))
