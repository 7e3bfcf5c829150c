"""The default number of threads, and fits at the edges of a process's life."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import fit_arguments, run_python

import fastlogit
from fastlogit._kernels import machine

V1 = {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("own", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, np.inf),
        ("0::/pod/app", {"pod/cpu.max": "5000 100000", "pod/app/cpu.max": "max 100000"}, 1),
        ("3:cpu,cpuacct:/docker/abc", V1, 3),
        ("3:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, np.inf),
    ],
)
def test_a_containers_quota(own, files, quota, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "cpu_quota", machine.cpu_quota.__wrapped__)
    assert machine.cpu_quota() == quota
    assert machine.default_threads() <= quota


LIMITED = """
import threading, numpy as np, fastlogit, sklearn.linear_model, threadpoolctl

X = np.random.default_rng(0).standard_normal((200_000, 20))
with threadpoolctl.threadpool_limits(1):
    fastlogit.fit(X, X[:, 0] > np.roll(X[:, 1], 1))
print(threading.active_count())
fastlogit.fit(X, X[:, 0] > np.roll(X[:, 1], 1))
print(threading.active_count() > 1)
"""


@pytest.mark.skipif(machine.default_threads() < 2, reason="needs two CPUs")
def test_threadpoolctl_limits_the_threads():
    assert run_python(LIMITED).split() == ["1", "True"]


def blas(layer, threads):
    return SimpleNamespace(threading_layer=layer, num_threads=threads)


def openmp(threads):
    return SimpleNamespace(num_threads=threads)


@pytest.mark.parametrize(
    ("libraries", "variables", "expected"),
    [
        ([blas("pthreads", 8), blas("disabled", 1), openmp(8)], {}, 8),  # As scs and cvxopt bring.
        ([blas("sequential", 1)], {}, 8),
        ([blas("pthreads", 3), blas("disabled", 1), openmp(8)], {}, 3),
        ([blas("disabled", 1), openmp(1)], {}, 1),
        ([blas("pthreads", 1), blas("pthreads", 8)], {}, 1),  # One was loaded after the limit.
        ([blas("pthreads", 8), blas("disabled", 1)], {"OMP_NUM_THREADS": "2"}, 2),
        ([blas("pthreads", 1), openmp(8)], {"OPENBLAS_NUM_THREADS": "1"}, 8),
    ],
)
def test_a_serial_blas_is_not_a_limit(libraries, variables, expected, monkeypatch):
    controller = SimpleNamespace(lib_controllers=libraries)
    threadpoolctl = SimpleNamespace(ThreadpoolController=lambda: controller)
    monkeypatch.setitem(sys.modules, "threadpoolctl", threadpoolctl)
    monkeypatch.setattr(machine, "_find_libraries", machine._find_libraries.__wrapped__)
    monkeypatch.setattr(machine, "_last_libraries", [])
    monkeypatch.setattr(machine, "cpu_quota", lambda: np.inf)
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(machine.os, "environ", variables)
    assert machine.default_threads() == expected


IN_JOBLIB = """
import joblib

def threads():
    import threadpoolctl
    from fastlogit._kernels import machine
    return machine.default_threads()

with joblib.parallel_config("loky", inner_max_num_threads=1):
    print(*joblib.Parallel(2)(joblib.delayed(threads)() for _ in range(2)))
"""


def test_joblib_limits_the_threads_of_its_workers():
    assert run_python(IN_JOBLIB).split() == ["1", "1"]


AFTER_THE_END = """
import atexit, threading, warnings, numpy as np, fastlogit

def fit():
    X = np.random.default_rng(0).standard_normal((200_000, 20))
    y = X[:, 0] > np.roll(X[:, 1], 1)
    halves = [(X[:100_000], y[:100_000]), (X[100_000:], y[100_000:])]
    warnings.simplefilter("ignore")
    print(
        fastlogit.fit(X, y, clusters=np.arange(len(y)) % 99).status,
        fastlogit.fit_stream(lambda: halves).status,
        fastlogit.fit(X[:500], X[:500, 0] > 0).status,
    )

"""


@pytest.mark.parametrize(
    "start",
    [
        "atexit.register(fit)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()",
    ],
)
def test_a_fit_after_the_main_thread_has_ended(start):
    assert run_python(AFTER_THE_END + start).split() == ["converged", "converged", "separated"]


def test_many_callers_at_once():
    data = [fit_arguments(20_000, 10, 2 + seed % 2, seed=seed) for seed in range(8)]

    def fit(own):
        many = fastlogit.fit_many(**own, groups=np.arange(20_000) % 50, l2=1)
        return fastlogit.fit(**own, l1=1).coef, many.coef

    with ThreadPoolExecutor(4) as pool:
        for together, own in zip(list(pool.map(fit, data)), data, strict=True):
            for found, expected in zip(together, fit(own), strict=True):
                np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="the GIL is always on")
def test_no_compiled_module_needs_the_gil():
    code = """
import importlib, pkgutil, sys, fastlogit
for package in ("fastlogit._core", "fastlogit._kernels", "fastlogit._objective"):
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
import fastlogit.cython_api
print(sys._is_gil_enabled())
"""
    assert run_python(code).strip() == "False"
