"""python -m benchmarks.big_stream [--gigabytes 4.2] fits Parquet files that are sorted by label."""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastlogit

COLUMNS = 50
FILE_ROWS = 100_000
# Unit normal classes whose means differ by this have it as their true coefficients.
SHIFT = np.linspace(-0.4, 0.4, COLUMNS)


def write(folder: Path, gigabytes: float) -> None:
    rng = np.random.default_rng(0)
    files = max(2, round(gigabytes * 1e9 / (8 * COLUMNS * FILE_ROWS)))
    for number in range(files):
        label = int(number >= 2 * files // 3)
        table = {f"x{j}": rng.normal(label * SHIFT[j], 1, FILE_ROWS) for j in range(COLUMNS)}
        table["y"] = np.full(FILE_ROWS, label)
        pq.write_table(pa.table(table), folder / f"{number:05}.parquet", use_dictionary=False)


def read(folder: Path) -> Iterator[tuple[Any, Any]]:
    for path in sorted(folder.iterdir()):
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(FILE_ROWS):
                yield batch.drop_columns("y"), batch["y"]


def fit(folder: Path) -> None:
    start = time.perf_counter()
    model = fastlogit.fit_stream(partial(read, folder))
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(
        f"{size / 1e9:.2f} GB: {model.status} in {model.n_passes} reads, {peak / 1e6:.0f} MB at "
        f"peak, {seconds:.1f} s; coefficients off by {abs(model.coef - SHIFT).max():.4f} at most"
    )


def in_fresh_process(function: Callable[..., None], *args: Any) -> None:
    process = multiprocessing.get_context("spawn").Process(target=function, args=args)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4.2)
    parser.add_argument("--folder", help="where to make the temporary folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        # The writer gets a process too, since a child inherits its parent's peak memory.
        in_fresh_process(write, Path(name), args.gigabytes)
        in_fresh_process(fit, Path(name))


if __name__ == "__main__":
    main()
