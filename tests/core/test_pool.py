"""The pool keeps order, errors, the limit on threads, and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest
from helpers import run_python

from fastlogit._kernels.pool import map_reduce


def test_results_are_combined_in_order():
    assert map_reduce(lambda i: [i], range(200), 3) == list(range(200))


def test_a_workers_error_survives_the_success_of_the_others():
    caller, has_failed = threading.get_ident(), threading.Event()

    def task(index):
        if threading.get_ident() != caller:
            has_failed.set()
            raise MemoryError("in a worker")
        return has_failed.wait(60)

    with pytest.raises(MemoryError, match="in a worker"):
        map_reduce(task, range(4), 2)


def test_tasks_within_tasks_share_the_threads():
    lock, counts = threading.Lock(), {"now": 0, "most": 0}

    def leaf(_):
        with lock:
            counts["now"] += 1
            counts["most"] = max(counts.values())
        time.sleep(0.002)
        with lock:
            counts["now"] -= 1
        return 1

    assert map_reduce(lambda _: map_reduce(leaf, range(8), 3), range(6), 3) == 48
    assert counts["most"] <= 3


ON_ONE_THREAD = """
import threading, numpy as np, fastlogit

rng = np.random.default_rng(0)
X, y = rng.standard_normal((60_000, 20)), rng.integers(0, 2, (4, 60_000))
fastlogit.fit_many(X, y, threads=1)
fastlogit.fit_many(X, y[0], groups=np.arange(60_000) % 100, threads=1)
fastlogit.fit_stream(lambda: zip(np.split(X, 6), np.split(y[0], 6)), threads=1)
fastlogit.fit_cv(X, y[0], strengths=3, threads=1)
print(threading.active_count())
"""


def test_one_thread_means_one():
    assert run_python(ON_ONE_THREAD) == "1\n"


# Its workers do enough arithmetic to want the GIL, for their checks on Ctrl-C.
LONG_PRODUCTS = """
import numpy as np
from fastlogit._core.krylov import conjugate_gradients
from fastlogit._core.preconditioner import Dense
from fastlogit._core.penalty import Penalty
from fastlogit._data.design import Design
from fastlogit._objective.batch import Batch
from fastlogit._objective.objective import Objective

n, p = 2_000_000, 300
X, zero = np.broadcast_to(np.ones(p), (n, p)), np.zeros((1 + p, 1))
penalty = Penalty(zero + 1)
batch = Batch(Design(n, (X,)), np.array([n, 0.0]), np.zeros(n, np.int32), threads=2)
rows = Objective(batch, penalty)
identity = Dense(penalty).load(np.zeros((1, 1 + p, 1 + p)))
step = conjugate_gradients(rows, identity, zero, zero + 1, 1e-9, 5)
print(np.allclose(step, 1 / (1 + n * (1 + p) / 4), atol=0))
"""


def test_a_caller_never_waits_for_a_worker_that_waits_for_the_gil():
    assert run_python(LONG_PRODUCTS) == "True\n"


# One row over and over takes no memory, and makes one compiled call last many minutes.
ENDLESS = """
import signal, sys, numpy as np, fastlogit

signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs inherit "ignore".
X, y = np.broadcast_to(np.ones(4000), (4_000_000, 4000)), np.arange(4_000_000) % 2
try:
    print("fitting", flush=True)
    eval(sys.argv[1])
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""
CALLS = {
    "fit": 'fastlogit.fit(X, y, l2=1, solver="newton", threads=1)',
    "threads": 'fastlogit.fit(X, y, l2=1, solver="newton", threads=3)',
    "many": 'fastlogit.fit_many(X, y, groups=y * 0, l2=1, solver="newton")',
    "shared": 'fastlogit.fit_many(X, np.array([y, y]), l2=1, solver="newton")',
}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_ctrl_c_stops_a_compiled_loop(call):
    command = [sys.executable, "-P", "-c", ENDLESS, call]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "fitting\n"
            time.sleep(1.5)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=20)[0] == "interrupted\n"
        finally:
            process.kill()


LONG_PROGRAM = """
import signal, threading, numpy as np
from fastlogit._diagnosis.program import most_positive
from scipy import optimize, sparse

signal.signal(signal.SIGALRM, signal.default_int_handler)
margins = sparse.csr_array(np.random.default_rng(0).normal(size=(1400, 700)))
signal.alarm(2)
try:
    most_positive(margins, margins[:0])
except KeyboardInterrupt:
    print("still solving:", threading.active_count() > 1)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_does_not_wait_for_a_linear_program():
    assert run_python(LONG_PROGRAM) == "still solving: True\n"
