"""Factors as a graph, whose nodes are their levels and whose edges are the rows.

`codes` is (rows, factors) int32, and indexes the levels of all the factors.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.stdlib cimport qsort

from ..._kernels.memory cimport buffer_of, doubles
from ..._kernels.pool cimport account

cnp.import_array()

cpdef enum Seen:
    # The bits of a row's classes that have weight.
    FAILURE = 1
    SUCCESS = 2

cdef struct Neighbour:
    double weight
    int32_t node


cdef int32_t *integers(array, Py_ssize_t size) except? NULL:
    return <int32_t *>buffer_of(array, cnp.NPY_INT32, size)


cdef const int32_t *checked(cnp.ndarray nodes, Py_ssize_t n_nodes) except? NULL:
    if nodes.size >= 2 ** 31 or nodes.size and not 0 <= nodes.min() <= nodes.max() < n_nodes:
        raise ValueError("A graph has too many edges, or one that lacks its node.")
    return integers(nodes, nodes.size)


def drop_constant_levels(cnp.ndarray codes not None, outcomes not None, Py_ssize_t n_levels):
    """Zeroes the `outcomes` of each level that has only one, until no such level is left.

    Returns each level's round, counted from 1: positive if it had only successes, negative if only
    failures, and otherwise zero. A level of the other class that shares one of its rows goes later.
    """
    cdef Py_ssize_t n = len(codes), k = codes.shape[1], waiting = 0, row, cell, level, other, j
    cdef const int32_t *code = checked(codes, n_levels)
    cdef uint8_t *outcome = <uint8_t *>buffer_of(outcomes, cnp.NPY_UINT8, n)
    rounds, tables = np.zeros(n_levels, np.int32), np.zeros((6, n_levels), np.int32)
    links = np.empty(n * k, np.int32)
    cdef int32_t *verdict = integers(rounds, n_levels)
    cdef int32_t *failures = integers(tables, 6 * n_levels)
    cdef int32_t *successes = failures + n_levels
    cdef int32_t *last = failures + 2 * n_levels  # Each level's cells are a list, counted from 1.
    cdef int32_t *depth = failures + 3 * n_levels
    cdef int32_t *queue = failures + 4 * n_levels
    cdef int32_t *is_queued = failures + 5 * n_levels
    cdef int32_t *earlier = integers(links, n * k)
    cdef Py_ssize_t done = 0
    with nogil:
        for row in range(n):
            for cell in range(row * k, (row + 1) * k):
                level = code[cell]
                failures[level] += outcome[row] & FAILURE
                successes[level] += outcome[row] >> 1
                earlier[cell], last[level] = last[level], cell + 1
        for level in range(n_levels):
            if not (failures[level] and successes[level]):
                queue[waiting], is_queued[level], waiting = level, True, waiting + 1
        while done < waiting:
            level, done = queue[done], done + 1
            cell = last[level]
            while cell:
                row, cell = (cell - 1) // k, earlier[cell - 1]
                if not outcome[row]:
                    continue
                for j in range(k):
                    other = code[row * k + j]
                    failures[other] -= outcome[row] & FAILURE
                    successes[other] -= outcome[row] >> 1
                    if is_queued[other]:  # So this row's is the only class that it has left.
                        verdict[other] = (2 * outcome[row] - 3) * (depth[other] + 1)
                        continue
                    depth[other] = max(depth[other], depth[level] + 1)
                    if not (failures[other] and successes[other]):
                        queue[waiting], is_queued[other], waiting = other, True, waiting + 1
                outcome[row] = 0
    return rounds


def find_components(
    cnp.ndarray codes not None, Py_ssize_t first, Py_ssize_t second, outcomes not None,
    Py_ssize_t n_levels,
):
    """For each level, the least that two factors connect it to, by rows that have an outcome."""
    cdef Py_ssize_t n = len(codes), k = codes.shape[1], row, a, b
    cdef const int32_t *code = checked(codes, n_levels)
    cdef const uint8_t *outcome = <uint8_t *>buffer_of(outcomes, cnp.NPY_UINT8, n)
    if not (0 <= first < k and 0 <= second < k):
        raise ValueError("There is no such factor.")
    roots = np.arange(n_levels, dtype=np.int32)
    cdef int32_t *parent = integers(roots, n_levels)
    with nogil:
        for row in range(n):
            a, b = parent[code[row * k + first]], parent[code[row * k + second]]
            if a != b and outcome[row]:
                a = root_of(parent, code[row * k + first])
                b = root_of(parent, code[row * k + second])
                parent[max(a, b)] = min(a, b)
        for a in range(n_levels):
            parent[a] = parent[parent[a]]
    return roots


cdef inline int32_t root_of(int32_t *parent, int32_t node) noexcept nogil:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


cdef int by_weight(const void *first, const void *second) noexcept nogil:
    cdef Neighbour a = (<const Neighbour *>first)[0], b = (<const Neighbour *>second)[0]
    return (a.weight > b.weight) - (a.weight < b.weight) or a.node - b.node


cdef class Laplacian:
    """An approximate Cholesky factor of a weighted graph's, which is as good however weakly the
    graph is connected (Kyng and Sachdeva, 2016).

    Eliminating a node joins all its neighbours. This draws a tree in place of that clique, with
    the same expected weights. Nodes go in the order of their numbers, and the last is grounded.
    The first `n_skipped` are not kept, so it stands for their Schur complement.
    """

    cdef object arrays
    cdef Py_ssize_t size
    cdef Py_ssize_t *starts
    cdef double *inverses
    cdef Neighbour *entries

    def __init__(
        self, cnp.ndarray ends not None, weights not None, Py_ssize_t n_nodes, Py_ssize_t n_skipped
    ):
        cdef Py_ssize_t m = len(weights), used = 0, node, edge, count, low, high, i, j
        cdef const int32_t *end = checked(ends.reshape(2 * m), n_nodes)
        cdef const double *given = doubles(weights, m)
        if not 0 <= n_skipped < n_nodes:
            raise ValueError("The last node cannot be skipped.")
        self.size = n_nodes - n_skipped
        starts, inverses = np.zeros(self.size + 1, np.intp), np.zeros(self.size)
        self.starts = <Py_ssize_t *>buffer_of(starts, cnp.NPY_INTP, self.size + 1)
        self.inverses, entries = doubles(inverses, self.size), np.empty(0)
        edges, around = np.empty(2 * m), np.empty(3 * n_nodes)
        links = np.full(m + 3 * n_nodes, -1, np.int32)
        cdef Neighbour *far = <Neighbour *>doubles(edges, 2 * m)  # From the end that goes first.
        cdef Neighbour *near = <Neighbour *>doubles(around, 3 * n_nodes)
        cdef double *rest = <double *>(near + n_nodes)  # The weight of each one and those after.
        cdef int32_t *following = integers(links, m + 3 * n_nodes)
        cdef int32_t *first = following + m
        cdef int32_t *place = first + n_nodes
        cdef int32_t *spare = place + n_nodes
        cdef uint64_t state = 0x2545F4914F6CDD1D
        cdef double total, draw
        for edge in range(m):
            low, high = min(end[2 * edge], end[2 * edge + 1]), max(end[2 * edge], end[2 * edge + 1])
            if given[edge] > 0 and low < high:
                far[edge] = Neighbour(given[edge], high)
                following[edge], first[low] = first[low], edge
        for node in range(n_nodes - 1):
            count, edge, total = 0, first[node], 0
            while edge >= 0:
                if place[far[edge].node] < 0:
                    place[far[edge].node], spare[count] = count, edge
                    near[count], count = Neighbour(0, far[edge].node), count + 1
                near[place[far[edge].node]].weight += far[edge].weight
                edge = following[edge]
            qsort(near, count, sizeof(Neighbour), by_weight)
            for i in range(count - 1, -1, -1):
                total += near[i].weight
                rest[i], place[near[i].node] = total, -1
            for i in range(count - 1):
                state = state * 6364136223846793005ULL + 1442695040888963407ULL
                draw, j, high = (state >> 11) / 9007199254740992.0 * rest[i + 1], i + 1, count
                while high - j > 1:
                    low = (j + high) // 2
                    j, high = (low, high) if rest[low] > draw else (j, low)
                low, high = min(near[i].node, near[j].node), max(near[i].node, near[j].node)
                far[spare[i]] = Neighbour(near[i].weight * (rest[i + 1] / total), high)
                following[spare[i]], first[low] = first[low], spare[i]
            account(200.0 * count)
            if node < n_skipped:
                continue
            if 2 * (used + count) > len(entries):
                entries = np.append(entries, np.empty(2 * (used + count)))
                self.entries = <Neighbour *>doubles(entries, len(entries))
            if not total > 1e-290:
                count = 0
            for i in range(count):
                self.entries[used] = Neighbour(near[i].weight / total, near[i].node - n_skipped)
                self.inverses[node - n_skipped], used = 1 / total, used + 1
            self.starts[node - n_skipped + 1] = used
        self.starts[self.size], self.arrays = used, (starts, inverses, entries)

    def solve(self, vector not None):
        """In place, over the nodes that are kept."""
        cdef double *x = doubles(vector, self.size)
        cdef double value
        cdef Py_ssize_t node, i
        with nogil:
            for node in range(self.size):
                value = x[node]
                for i in range(self.starts[node], self.starts[node + 1]):
                    x[self.entries[i].node] += self.entries[i].weight * value
            for node in range(self.size - 1, -1, -1):
                value = x[node] * self.inverses[node]
                for i in range(self.starts[node], self.starts[node + 1]):
                    value += self.entries[i].weight * x[self.entries[i].node]
                x[node] = value
