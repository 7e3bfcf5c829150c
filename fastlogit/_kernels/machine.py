"""The processors and the memory that this process may use."""

from __future__ import annotations

import ctypes
import math
import operator
import os
import sys
import threading
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
SERIAL_LAYERS = ("disabled", "sequential")  # threadpoolctl's words for a BLAS without threads.


def default_threads() -> int:
    """The CPUs, within a container's quota, OMP_NUM_THREADS and threadpoolctl's limits."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cpus, cpu_quota(), _variable("OMP_NUM_THREADS"), _threadpoolctl_limit(cpus)))


def allow_late_imports() -> None:
    """SciPy loads on first use, and needs a module that will not once the main thread has ended.

    That module only wants to stop its own threads at exit, and has none.
    """
    if getattr(threading, "_SHUTTING_DOWN", False):
        vars(threading)["_SHUTTING_DOWN"] = False
        try:
            import_module("concurrent.futures.thread")
        finally:
            vars(threading)["_SHUTTING_DOWN"] = True


def _variable(name: str) -> float:
    text = os.environ.get(name, "").partition(",")[0].strip()
    return int(text) if text.isdigit() and int(text) > 0 else math.inf


@cache
def cpu_quota() -> float:
    older = (_cgroup_files("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    limits = [*_cgroup_files("", "cpu.max"), *map(operator.add, *older)]
    shares = [math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit()]
    return min(shares, default=math.inf)


def _threadpoolctl_limit(cpus: int) -> float:
    """It limits only the libraries that it knows, so its limits are read from those."""
    if "threadpoolctl" not in sys.modules:
        return math.inf
    limit = math.inf
    for library in _libraries():
        count = library.num_threads
        if count and count < min(cpus, limit) and count not in map(_variable, BLAS_VARIABLES):
            limit = count
    return limit


def _libraries() -> list[Any]:
    """An import may have loaded another. Looking takes the loader's lock, so workers never do."""
    global _last_libraries
    if threading.current_thread().name != "fastlogit":
        _last_libraries = _find_libraries(len(sys.modules))
    return _last_libraries


_last_libraries: list[Any] = []


@lru_cache(maxsize=1)
def _find_libraries(n_modules: int) -> list[Any]:
    """Those that have threads. A serial BLAS reports one thread, which nobody asked for."""
    libraries = sys.modules["threadpoolctl"].ThreadpoolController().lib_controllers
    return [each for each in libraries if getattr(each, "threading_layer", "") not in SERIAL_LAYERS]


@cache
def memory_limit() -> int:
    """The bytes that this process can hope for: the machine's, or its container's."""
    limits = [*_cgroup_files("", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    return min([_physical_memory(), *(int(size) for (size,) in limits if size.isdigit())])


def _physical_memory() -> int:
    if sys.platform != "win32":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, and then the total.
    ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
    return status[1]


def _cgroup_files(controller: str, name: str) -> Iterator[list[str]]:
    """This file's words in our control group and those above. Version 2 has no controller."""
    groups = {Path()}
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            groups |= {own, *own.parents}
    for group in sorted(groups):
        if words := _read(CGROUPS / controller / group / name).split():
            yield words


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
