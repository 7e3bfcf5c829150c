"""Fits a folder of Parquet files on a Dask cluster: here, two processes on this machine."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import fastlogit


def write_orders(folder: Path, files: int = 4, rows: int = 25_000) -> None:
    rng = np.random.default_rng(0)
    for region in range(files):
        price, days = rng.lognormal(3, 0.5, rows), rng.poisson(4, rows)
        returned = rng.logistic(size=rows) < -3 + 0.02 * price + 0.15 * days + 0.3 * region
        columns = {"price": price, "days": days, "region": f"r{region}", "returned": returned}
        pd.DataFrame(columns).to_parquet(folder / f"{region}.parquet")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as name,
        LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        write_orders(Path(name))
        orders = dd.read_parquet(name)
        model = fastlogit.dask.fit(orders, "returned")
    print(f"{model.status} in {model.n_passes} rounds")
    for feature, coefficient in zip(model.feature_names, model.coef[0], strict=True):
        print(f"{feature:12}{coefficient:8.3f}")


if __name__ == "__main__":
    main()
