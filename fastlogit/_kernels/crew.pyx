"""Threads for passes of under a millisecond, which end before a sleeping thread could wake.

A helper lingers for a moment after its last task, watching for the next without the GIL.
"""

from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    """
    #define read_shared(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define write_shared(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
    """
    long read_shared(long *)
    void write_shared(long *, long)
    long add_shared "__sync_fetch_and_add"(long *, long)
    bint swap_if "__sync_bool_compare_and_swap"(long *, long, long)

cdef double LINGER = 3e-4  # Seconds, which outlast the Python between two passes.

cdef struct Board:
    Task task  # With `argument`, valid for whoever has claimed an index.
    void *argument
    long is_taken, unclaimed, unfinished
    long seats  # How many more helpers may work at once.
    long helpers  # Lingering, or on their way.
    long is_dismissed

cdef Board board


def reset():
    """After a fork, which leaves the helpers behind."""
    board.is_taken = board.unclaimed = board.unfinished = board.seats = board.helpers = 0


def enlist(long threads):
    """How many threads the caller must now send to `linger`."""
    cdef long missing = max(0, threads - 1 - read_shared(&board.helpers))
    write_shared(&board.is_dismissed, False)
    add_shared(&board.helpers, missing)
    return missing


def dismiss():
    """Frees the helpers' cores for longer work."""
    write_shared(&board.is_dismissed, True)


cdef void work() noexcept nogil:
    cdef long left = read_shared(&board.unclaimed)
    while left > 0:
        if swap_if(&board.unclaimed, left, left - 1):
            board.task(board.argument, left - 1)
            add_shared(&board.unfinished, -1)
        left = read_shared(&board.unclaimed)


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


def linger():
    cdef double until = now() + LINGER
    with nogil:
        while now() < until and not read_shared(&board.is_dismissed):
            if read_shared(&board.unclaimed) > 0:
                if add_shared(&board.seats, -1) > 0:
                    work()
                    until = now() + LINGER
                add_shared(&board.seats, 1)
            sched_yield()
        add_shared(&board.helpers, -1)


cdef void share_out(Task task, void *argument, Py_ssize_t count, int threads) noexcept nogil:
    """Runs task(argument, i) for each i < count, with any helpers that are about."""
    cdef Py_ssize_t index
    if threads < 2 or not swap_if(&board.is_taken, 0, 1):
        for index in range(count):
            task(argument, index)
        return
    board.task, board.argument = task, argument
    add_shared(&board.seats, threads - 1)
    write_shared(&board.unfinished, count)
    write_shared(&board.unclaimed, count)
    work()
    while read_shared(&board.unfinished):
        sched_yield()
    add_shared(&board.seats, 1 - threads)
    write_shared(&board.is_taken, 0)
