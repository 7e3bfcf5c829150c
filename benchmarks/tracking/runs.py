"""Runs the suite on a build, alone or in turns with another."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.tracking.builds import ROOT

SUITE = "benchmarks/tracking/suite.py"
Timings = dict[str, list[float]]


def start(build: Path, arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Pytest is kept from putting the checkout's own fastlogit ahead of the build."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (build, ROOT))),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": str(os.cpu_count()),  # Or OpenMP would count the cores while pinned.
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [
        *(sys.executable, "-P", "-m", "pytest", "-qq", "--tb=short", "--noconftest"),
        *("--import-mode=importlib", "-o", "pythonpath=", "-W", "ignore", "--assert=plain"),
        *("-p", "benchmark", "-p", "benchmarks.tracking.turns", "-p", "no:cacheprovider"),
        *("--benchmark-quiet", "--benchmark-disable-gc", *arguments),
    ]
    return subprocess.Popen(command, cwd=ROOT, env=environment, **options)


def time_pair(base: Path, head: Path, cases: Sequence[str], swap: bool) -> tuple[Timings, Timings]:
    """The seconds of each round, from two fresh processes. No `cases` means all of them."""
    tests = [f"{SUITE}::test_speed[{case}]" for case in cases] or [SUITE]
    with TemporaryDirectory() as folder:
        reports = Path(folder, "base.json"), Path(folder, "head.json")
        logs, processes = [report.with_suffix(".log") for report in reports], []
        for side, (build, end) in enumerate(zip((base, head), socket.socketpair(), strict=True)):
            arguments = [*tests, f"--benchmark-json={reports[side]}", f"--partner={end.fileno()}"]
            arguments += ["--second"] * (side != swap)
            with end, logs[side].open("w") as log:
                options = {"pass_fds": [end.fileno()], "stdout": log, "stderr": log}
                processes.append(start(build, arguments, **options))
        statuses = [process.wait() for process in processes]
        for side, allowed in enumerate([(0, 1), (0,)]):  # The base may lack a case's feature.
            if statuses[side] not in allowed or not reports[side].stat().st_size:
                sys.exit(f"The suite failed on {(base, head)[side]}:\n{logs[side].read_text()}")
        return read_timings(reports[0]), read_timings(reports[1])


def read_timings(report: Path) -> Timings:
    benchmarks = json.loads(report.read_text())["benchmarks"]
    return {each["param"]: each["stats"]["data"] for each in benchmarks}
