"""Draws rows with unequal chances, reproducibly."""

from functools import partial

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, uint32_t

from .memory cimport buffer_of, doubles

from .pool import map_reduce, shard_rows

cnp.import_array()

cdef uint32_t GOLDEN = 2654435769  # 2³² / φ. Its multiples spread evenly, with no short period.
cdef uint32_t SEED_MIXER = 2246822519  # A large prime, so that near seeds start far apart.
cdef double LEVELS = 2.0 ** 32

cdef enum:
    FIRST_CAPACITY = 32768  # Rows that a draw has room for at first,
    GROWTH = 4  # and the factor by which that grows.


def expected_draws(importance, rate, threads):
    """(Σ min(1, rate · importance), the part of that sum that is not capped)."""
    parts = [importance[start:stop] for start, stop in shard_rows(len(importance), len(importance))]
    return map_reduce(partial(_expect, rate), parts, threads).tolist()


def _expect(float rate, cnp.ndarray importance not None):
    cdef Py_ssize_t n = len(importance), i, lane
    cdef const float *values = <const float *>buffer_of(importance, cnp.NPY_FLOAT32, n)
    cdef float chance
    cdef double[8] uncapped = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef Py_ssize_t capped = 0
    with nogil:
        for i in range(n):
            chance, lane = rate * values[i], i & 7
            capped += chance >= 1
            uncapped[lane] += chance if chance < 1 else 0
    total = sum([uncapped[lane] for lane in range(8)])
    return np.array([capped + total, total])


def draw(n, rates, labels, importance, seed, threads):
    """Row i with chance min(1, rates[labels[i]] · importance[i]). Returns (rows, 1 / chance)."""
    part = partial(_draw_range, n, rates, labels, importance, seed)
    parts = map_reduce(part, shard_rows(n, n), threads)
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts)))


def _draw_range(Py_ssize_t n, cnp.ndarray rates not None, labels, importance, uint32_t seed, ends):
    cdef Py_ssize_t n_rates = len(rates), capacity = 0, count = 0, i = ends[0], stop = ends[1]
    cdef const double *rate = doubles(rates, n_rates)
    cdef const int32_t *group = <const int32_t *>buffer_of(labels, cnp.NPY_INT32, n)
    cdef const float *share = <const float *>buffer_of(importance, cnp.NPY_FLOAT32, n)
    cdef uint32_t level = seed * SEED_MIXER + <uint32_t>i * GOLDEN, k
    cdef double chance
    cdef cnp.npy_intp *chosen
    cdef double *weight
    rows, weights = np.empty(0, np.intp), np.empty(0)
    while i < stop and n_rates:
        capacity = min(n, FIRST_CAPACITY + GROWTH * capacity)
        rows = np.concatenate((rows, np.empty(capacity - count, np.intp)))
        weights = np.concatenate((weights, np.empty(capacity - count)))
        chosen, weight = <cnp.npy_intp *>cnp.PyArray_DATA(rows), doubles(weights, capacity)
        with nogil:
            while i < stop and count < capacity:
                k = group[i] if group else 0
                chance = rate[k if k < n_rates else 0] * (share[i] if share else 1)
                level += GOLDEN
                if level + 0.5 < chance * LEVELS:
                    chosen[count], weight[count] = i, 1 / min(chance, 1)
                    count += 1
                i += 1
    return [(rows[:count], weights[:count])]
