"""The one pool of threads, and Ctrl-C for loops that do not hold the GIL.

Waking a thread takes as long as a pass over a few megabytes, so after its last task a worker
lingers for a moment. OpenMP is not used, because it hangs after `fork`.
"""

import operator
import os
import threading
from contextlib import suppress
from contextvars import copy_context
from itertools import pairwise

from cpython.exc cimport PyErr_CheckSignals, PyErr_Clear, PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject
from cpython.pythread cimport (
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_type_lock,
)
from libc.math cimport sqrt
from libc.stdint cimport intptr_t
from libc.string cimport memset

from .machine import default_threads

cdef extern from * nogil:
    """
    #ifdef _WIN32
    #define WIN32_LEAN_AND_MEAN
    #define NOMINMAX
    #include <windows.h>
    #define let_others_run() SwitchToThread()
    #define nap() Sleep(1)
    static double now(void) {
        LARGE_INTEGER ticks, rate;
        QueryPerformanceCounter(&ticks);
        QueryPerformanceFrequency(&rate);
        return (double)ticks.QuadPart / rate.QuadPart;
    }
    #else
    #include <sched.h>
    #include <time.h>
    #include <unistd.h>
    #define let_others_run() sched_yield()
    #define nap() usleep(100)
    static double now(void) {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return time.tv_sec + 1e-9 * time.tv_nsec;
    }
    #endif
    #define read_shared(p) __atomic_load_n(p, __ATOMIC_SEQ_CST)
    #define write_shared(p, value) __atomic_store_n(p, value, __ATOMIC_SEQ_CST)
    static __thread void *current_job;
    static __thread double unchecked_flops, shared_seconds;
    """
    intptr_t read_shared(intptr_t *)
    void write_shared(intptr_t *, intptr_t)
    intptr_t add_shared "__sync_fetch_and_add"(intptr_t *, intptr_t)
    bint swap_if "__sync_bool_compare_and_swap"(intptr_t *, intptr_t, intptr_t)
    void let_others_run()
    void nap()
    double now()  # In seconds.
    void *current_job  # The outermost one that this thread works for.
    double unchecked_flops, shared_seconds

cdef double LINGER = 5e-4  # Seconds, which outlast the work between two passes.
cdef double FLOPS_BETWEEN_CHECKS = 1e9  # A fraction of a second.
cdef double MOST_PARTIAL_SUMS = 8e6  # Numbers that the shards of one job may hold.
cdef double LONGEST_SPIN = 10 * LINGER  # A caller that has waited longer for its helpers naps,
cdef double NAPS_BETWEEN_CHECKS = 100  # and looks for Ctrl-C after so many.
cdef double SHARD_TIME = 4000  # Nanoseconds. Work of k² times this is worth k shards.
cdef double RESULT_MARGIN = 6  # More than two shards must each outlast their results so many times.
cdef double PYTHON_HANDOVER = 8  # A task in Python takes so many times as long to hand over.

ctypedef int (*UncheckedTask)(void *, Py_ssize_t) noexcept nogil

cdef struct Job:
    Task task
    void *argument
    intptr_t count, next, helpers, has_failed
    Job *root  # Jobs within a job share its `seats`, and end when it fails.
    intptr_t seats
    PyObject *error[3]

cdef enum:
    UNBORN, IDLE, BUSY  # Or else a worker's `post` is the job that it is asked to join.

cdef struct Worker:
    intptr_t post, is_asleep
    PyThread_type_lock alarm
    char apart[104]  # On a cache line of its own.

cdef struct Slices:
    Slice function
    void *argument
    Py_ssize_t units, unit, count
    double results[MAX_THREADS]

cdef Worker workers[MAX_THREADS]


def _forget_workers():
    memset(workers, 0, sizeof(workers))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


cdef int usable_threads(object threads) except -1:
    return min(threads or default_threads(), MAX_THREADS)


cdef int check_interrupt() except -1 nogil:
    """Only the main thread sees signals. The others see that their job has failed."""
    cdef bint is_cancelled = current_job != NULL and read_shared(&(<Job *>current_job).has_failed)
    with gil:
        PyErr_CheckSignals()
        if is_cancelled:
            raise KeyboardInterrupt
    return 0


cdef int account(double flops) except -1 nogil:
    """Long loops report their work here, and so can be interrupted."""
    global unchecked_flops
    unchecked_flops += flops
    if unchecked_flops > FLOPS_BETWEEN_CHECKS:
        unchecked_flops = 0
        check_interrupt()
    return 0


cdef void keep_error(Job *job) noexcept with gil:
    """The first one, for the thread that gave out the job."""
    if swap_if(&job.has_failed, False, True):
        PyErr_Fetch(&job.error[0], &job.error[1], &job.error[2])
    PyErr_Clear()


cdef void work(Job *job, intptr_t index) noexcept nogil:
    global current_job
    cdef void *outer = current_job
    current_job = job.root
    while index < job.count and not read_shared(&job.has_failed):
        if (<UncheckedTask><void *>job.task)(job.argument, index) < 0:
            keep_error(job)
        index = add_shared(&job.next, 1)
    current_job = outer


def _serve(int number):
    cdef Worker *worker = &workers[number]
    cdef double until = now() + LINGER
    cdef intptr_t post
    with nogil:
        while True:
            post = read_shared(&worker.post)
            if post > BUSY and swap_if(&worker.post, post, BUSY):
                work(<Job *>post, add_shared(&(<Job *>post).next, 1))
                write_shared(&worker.post, IDLE)
                add_shared(&(<Job *>post).helpers, -1)
                until = now() + LINGER
            elif now() < until:
                let_others_run()
            else:
                write_shared(&worker.is_asleep, True)
                if read_shared(&worker.post) == IDLE or not swap_if(&worker.is_asleep, True, False):
                    PyThread_acquire_lock(worker.alarm, WAIT_LOCK)
                until = now() + LINGER


cdef void start_worker(int number) noexcept with gil:
    workers[number].alarm = PyThread_allocate_lock()
    PyThread_acquire_lock(workers[number].alarm, WAIT_LOCK)
    with suppress(RuntimeError):  # Python is ending, or has no threads left. Fewer will do.
        threading.Thread(target=_serve, args=(number,), name="fastlogit", daemon=True).start()


cdef int enlist(Job *job) noexcept nogil:
    """Asks idle workers to join, while there are seats. Returns how many."""
    cdef int number, asked = 0
    cdef Worker *worker
    for number in range(MAX_THREADS):
        if asked == job.count - 1:
            break
        if add_shared(&job.root.seats, -1) <= 0:  # Taken first, as a nested job may want it too.
            add_shared(&job.root.seats, 1)
            break
        worker = &workers[number]
        add_shared(&job.helpers, 1)
        if swap_if(&worker.post, UNBORN, <intptr_t>job):
            start_worker(number)
        elif not swap_if(&worker.post, IDLE, <intptr_t>job):
            add_shared(&job.helpers, -1)
            add_shared(&job.root.seats, 1)
            continue
        elif swap_if(&worker.is_asleep, True, False):
            PyThread_release_lock(worker.alarm)
        asked += 1
    return asked


cdef int check_while_waiting(void *unused, Py_ssize_t index) except -1 nogil:
    with gil:  # A worker may be waiting for it, so it is let go even if the caller holds it.
        with nogil:
            nap()
    return account(FLOPS_BETWEEN_CHECKS / NAPS_BETWEEN_CHECKS)


cdef int share_out(Task task, void *argument, Py_ssize_t count, int threads) except -1 nogil:
    """Runs task(argument, i) for each i < count. The calling thread takes the first."""
    global shared_seconds
    cdef Job job
    cdef int number, asked
    cdef double start, until
    memset(&job, 0, sizeof(Job))
    job.task = task
    job.argument = argument
    job.count = count
    job.next = 1
    job.seats = threads - 1
    job.root = <Job *>current_job if current_job else &job
    if threads < 2 or count < 2:
        for number in range(count):
            task(argument, number)
        return 0
    start, asked = now(), enlist(&job)
    work(&job, 0)
    for number in range(MAX_THREADS):  # Those that have not come yet are no longer needed.
        if not read_shared(&job.helpers) or read_shared(&workers[number].post) == UNBORN:
            break
        if swap_if(&workers[number].post, <intptr_t>&job, IDLE):
            add_shared(&job.helpers, -1)
    until = now() + LONGEST_SPIN
    while read_shared(&job.helpers):
        if now() < until:
            let_others_run()
        elif (<UncheckedTask><void *>check_while_waiting)(NULL, 0) < 0:
            keep_error(&job)
    add_shared(&job.root.seats, asked)
    if job.root == &job:
        shared_seconds += now() - start
    return raise_error(&job) if job.has_failed else 0


def shared_time():
    """The seconds for which this thread's work has been shared out. The rest of it was serial."""
    return shared_seconds


cdef int raise_error(Job *job) except -1 with gil:
    PyErr_Restore(job.error[0], job.error[1], job.error[2])
    return -1


cpdef Py_ssize_t count_shards(double nanoseconds, double result_size) noexcept nogil:
    """For work of this nominal length, where each shard has a result of so many numbers.

    The count depends on nothing else, so sums do not depend on the number of threads.
    """
    # Each result must be cleared and added, so only the second may take much time for that.
    cdef double affordable = nanoseconds / (2 * result_size + 1)
    cdef double beyond_two = min(affordable / RESULT_MARGIN, MOST_PARTIAL_SUMS / (result_size + 1))
    affordable = max(min(affordable, 2), beyond_two)
    cdef double worthwhile = min(sqrt(nanoseconds / SHARD_TIME), affordable, <double>MAX_THREADS)
    cdef Py_ssize_t shards = 1
    while 2 * shards <= worthwhile:
        shards *= 2
    return shards


cdef int run_slice(void *argument, Py_ssize_t index) except -1 nogil:
    cdef Slices *s = <Slices *>argument
    s.results[index] = s.function(
        s.argument, s.units * index // s.count * s.unit, s.units * (index + 1) // s.count * s.unit
    )
    return 0


cdef double over_slices(
    Slice function, void *argument, Py_ssize_t n, Py_ssize_t unit, int threads
) except? -1 nogil:
    """The sum of a function over slices of n numbers, cut at multiples of `unit`."""
    cdef Slices s
    cdef double total = 0
    cdef Py_ssize_t index
    s.function, s.argument, s.units, s.unit = function, argument, n // unit, unit
    s.count = count_shards(n / 2, 0)
    share_out(run_slice, &s, s.count, threads)
    for index in range(s.count):
        total += s.results[index]
    return total


def shard_rows(rows, nanoseconds, result_size=0, align=16):
    """Row ranges for `map_reduce`, whose tasks take longer to hand over than compiled ones."""
    worthwhile = count_shards(nanoseconds / PYTHON_HANDOVER, result_size / PYTHON_HANDOVER)
    shards = max(1, min(worthwhile, rows // align // 2))
    return list(pairwise([*[rows * i // shards // align * align for i in range(shards)], rows]))


cdef int call_python(void *function, Py_ssize_t index) except -1 nogil:
    with gil:
        (<object>function)(index)
    return 0


def map_reduce(function, items, threads, combine=operator.iadd):
    """Combines function(item) over one or more items, in their order."""
    cdef Py_ssize_t count = len(items)
    if count == 1:
        return function(items[0])
    cdef int usable = usable_threads(threads)
    context, lock = copy_context(), threading.Lock()  # NumPy's error state is in the context.
    waiting, total, combined = {}, None, 0

    def run(index):
        nonlocal total, combined
        waiting[index] = context.copy().run(function, items[index])
        with lock:
            while combined in waiting:
                result = waiting.pop(combined)
                total = combine(total, result) if combined else result
                combined += 1

    cdef void *task = <void *>run
    with nogil:
        share_out(call_python, task, count, usable)
    return total
