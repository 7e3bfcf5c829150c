"""Fits a folder of Parquet files, a batch at a time."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastlogit


def write_orders(folder: Path, files: int = 4, rows: int = 25_000) -> None:
    """One file for each region, so that every level but the first turns up late."""
    rng = np.random.default_rng(0)
    for region in range(files):
        price, days = rng.lognormal(3, 0.5, rows), rng.poisson(4, rows)
        returned = rng.logistic(size=rows) < -3 + 0.02 * price + 0.15 * days + 0.3 * region
        columns = {"price": price, "days": days, "region": [f"r{region}"] * rows}
        pq.write_table(pa.table(columns | {"returned": returned}), folder / f"{region}.parquet")


def read_orders(folder: Path) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
    for path in sorted(folder.glob("*.parquet")):
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(batch_size=10_000):
                yield batch.drop_columns("returned"), batch["returned"]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        write_orders(Path(name))
        model = fastlogit.fit_stream(partial(read_orders, Path(name)))
    print(f"{model.status} in {model.n_passes} reads")
    for feature, coefficient in zip(model.feature_names, model.coef[0], strict=True):
        print(f"{feature:12}{coefficient:8.3f}")


if __name__ == "__main__":
    main()
