"""A candidate's carriers: the rows where it differs from its commonest value."""

from libc.math cimport INFINITY, isfinite, isnan

from .._kernels.simd cimport padded

cdef enum:
    PROBES = 31  # Rows that elect the commonest value. A wrong choice costs only time.


cdef class Carriers(Buffers):
    """Of one candidate at a time. A row of zero weight is neither a carrier nor missing."""

    cdef void open(self, Response y, Py_ssize_t n):
        cdef Py_ssize_t i
        self.y = y
        self.n = n
        self.values = self.vector(padded(n))
        self.rows = <Py_ssize_t *>self.reserve((n + 1) * sizeof(Py_ssize_t))
        for i in range(n):
            self.class_rows[y.labels[i] != 0] += y.weights[i] > 0

    cdef double elect_base(self, double missing) noexcept nogil:
        """By Boyer and Moore's majority vote."""
        cdef double base = 1 if missing == 0 else 0
        cdef double value
        cdef Py_ssize_t votes = 0, i
        for i in range(PROBES):
            value = self.values[(self.n - 1) * i // (PROBES - 1)]
            if not isfinite(value) or value == missing:
                continue
            if votes == 0:
                base = value
            votes += 1 if value == base else -1
        return base

    cdef void find(self, double missing) noexcept nogil:
        """From `values`, in which every row but the carriers then has the base."""
        cdef double *values = self.values
        cdef Py_ssize_t *rows = self.rows
        cdef Py_ssize_t different = 0, count = 0, n_missing = 0, row, i
        cdef double base = self.elect_base(missing)
        for i in range(self.n):  # With no branch, which would be mispredicted.
            rows[different] = i
            different += values[i] != base
        for i in range(different):
            row = rows[i]
            if self.y.weights[row] == 0:
                values[row] = base
            elif isnan(values[row]) or values[row] == missing:
                values[row] = base
                rows[count + n_missing] = row
                n_missing += 1
            else:  # It takes the place of the first missing row, which goes to the back.
                rows[count + n_missing] = rows[count]
                rows[count] = row
                count += 1
        self.base = base
        self.count = count
        self.n_missing = n_missing

    cdef Pattern compare_classes(self) noexcept nogil:
        """The candidate separates them if their ranges of its values at most touch."""
        cdef double[2] low = [INFINITY, INFINITY]
        cdef double[2] high = [-INFINITY, -INFINITY]
        cdef Py_ssize_t[2] at_base = [self.class_rows[0], self.class_rows[1]]
        cdef Py_ssize_t i, row, k
        cdef double value
        for i in range(self.count + self.n_missing):
            row = self.rows[i]
            k = self.y.labels[row] != 0
            at_base[k] -= 1
            if i < self.count:
                value = self.values[row] - self.base
                low[k] = min(low[k], value)
                high[k] = max(high[k], value)
        for k in range(2):
            if at_base[k]:
                low[k] = min(low[k], 0)
                high[k] = max(high[k], 0)
            if low[k] > high[k]:
                return LACKING_A_CLASS
        cdef double lowest = min(low[0], low[1])
        cdef double highest = max(high[0], high[1])
        self.scale = max(highest, -lowest)
        if not isfinite(self.scale):
            return UNBOUNDED
        if lowest == highest:
            return LEVEL
        for k in range(2):
            if high[1 - k] <= low[k]:
                self.direction = 1 if k else -1
                self.is_tied_at_base = high[1 - k] == 0 and low[k] == 0
                return SEPARATING
        return OVERLAPPING
