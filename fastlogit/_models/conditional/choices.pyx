"""Which k of a group's n rows succeed, where a set's chance is the product of its rows' odds.

One success is a softmax. Several are a Markov chain along the rows, whose state is the number left
(Chen, Dempster and Liu, 1994). With B(i, r) the sum over the sets of r among rows i and later, it
needs only the ratios B(i, r) / B(i, r - 1). Those stay within n times the odds, and never overflow.
"""

from libc.math cimport log, log1p
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

cdef double CERTAIN = 280  # A score this far from those that compete is moved no further.
cdef double SMALL = 1e-60


cdef int falling(const void *a, const void *b) noexcept nogil:
    cdef double first = (<const double *>a)[0], second = (<const double *>b)[0]
    return (first < second) - (first > second)


cdef double level_scores(
    double *scores, Py_ssize_t n, Py_ssize_t k, const int32_t *y, double *spare
) noexcept nogil:
    """Shifts them to at most zero, within the range of exp. Returns the loss that is cut off."""
    cdef double top = scores[0], bottom = scores[0], middle, lost = 0, excess
    cdef Py_ssize_t i
    for i in range(1, n):
        top, bottom = max(top, scores[i]), min(bottom, scores[i])
    if not top - bottom > 2 * CERTAIN:
        for i in range(n):
            scores[i] -= top
        return 0
    memcpy(spare, scores, n * sizeof(double))
    qsort(spare, n, sizeof(double), falling)
    middle = (spare[k - 1] + spare[k]) / 2
    for i in range(n):
        scores[i] -= middle
        excess = scores[i] - min(max(scores[i], -CERTAIN), CERTAIN)
        lost += max(-excess if y[i] else excess, 0)
        scores[i] = min(max(scores[i], -CERTAIN), CERTAIN) - CERTAIN
    return lost


cdef void open_chain(Group *g) noexcept nogil:
    cdef Py_ssize_t ld = g.k + 1, i, r
    cdef double *ratios = g.room
    cdef double total, before, carried
    memset(ratios, 0, ld * sizeof(double))
    for i in range(g.n - 1, -1, -1):
        before = 1
        for r in range(fewest(g, i), most(g, i) + 1):
            total = g.odds[i] + ratios[r]
            carried = 1 / total
            g.takes[i * ld + r], g.skips[i * ld + r] = g.odds[i] * carried, ratios[r] * carried
            ratios[r], before = total * before, g.skips[i * ld + r]
    g.reach[g.k] = 1
    for i in range(g.n - 1):
        carried = 0
        for r in range(most(g, i), fewest(g, i) - 1, -1):
            g.reach[(i + 1) * ld + r] = carried + g.reach[i * ld + r] * g.skips[i * ld + r]
            carried = g.reach[i * ld + r] * g.takes[i * ld + r]
        r = fewest(g, i) - 1
        g.reach[(i + 1) * ld + r] = carried + (g.reach[i * ld] if i >= g.k else 0)


cdef double group_link(Group *g, double *residuals, double *curvature) noexcept nogil:
    """Fills p - y and p (1 - p). No probability is taken from 1.

    It returns the loss, or with one success the odds against that, which are exp(loss) - 1.
    """
    cdef Py_ssize_t ld = g.k + 1, left = g.k, chosen = 0, i, r
    cdef double others = 0, chance = 1, missed = 0, loss = 0, p, q
    if g.k == 1:
        for i in range(g.n):
            others += g.odds[i] * (1 - g.y[i])
            chosen += i * g.y[i]
        q = 1 / (others + g.odds[chosen])
        for i in range(g.n):
            residuals[i] = p = g.odds[i] * q
            curvature[i] = p * (1 - p)
        residuals[chosen], curvature[chosen] = -others * q, residuals[chosen] * others * q
        return others / g.odds[chosen]
    open_chain(g)
    for i in range(g.n):
        p, q = 0, g.reach[i * ld] if i >= g.k else 0
        for r in range(fewest(g, i), most(g, i) + 1):
            p += g.reach[i * ld + r] * g.takes[i * ld + r]
            q += g.reach[i * ld + r] * g.skips[i * ld + r]
        residuals[i], curvature[i] = -q if g.y[i] else p, p * q
        if left:
            p, q = g.takes[i * ld + left], g.skips[i * ld + left]
            missed += chance * (q if g.y[i] else p)
            chance *= p if g.y[i] else q
            left -= g.y[i]
        if chance < SMALL:
            loss, chance, missed = loss - log(chance), 1, 0
    return loss - (log1p(-missed) if missed < 0.5 else log(chance))


cdef void group_product(
    Group *g, const double *changes, double *out, double *spare
) noexcept nogil:
    """After `group_link`: how each p moves with the scores. `spare` is like `takes`."""
    cdef Py_ssize_t ld = g.k + 1, i, r
    cdef double *ahead = g.room  # The mean total change of the successes that are left.
    cdef double *moved = g.room + ld + 1  # How `reach` moves.
    cdef double total = 0, mean = 0, carried, flow, gain
    if g.k == 1:
        for i in range(g.n):
            total += g.odds[i]
            mean += g.odds[i] * changes[i]
        for i in range(g.n):
            out[i] = g.odds[i] / total * (changes[i] - mean / total)
        return
    memset(g.room, 0, 2 * (ld + 1) * sizeof(double))
    for i in range(g.n - 1, -1, -1):
        for r in range(most(g, i), fewest(g, i) - 1, -1):
            gain = changes[i] + ahead[r - 1] - ahead[r]
            flow = g.takes[i * ld + r] * gain
            spare[i * ld + r] = g.reach[i * ld + r] * g.skips[i * ld + r] * flow
            ahead[r] += flow
    for i in range(g.n):
        out[i] = carried = 0
        for r in range(most(g, i), fewest(g, i) - 1, -1):
            flow = moved[r] * g.takes[i * ld + r] + spare[i * ld + r]
            moved[r], carried = moved[r] - flow + carried, flow
            out[i] += flow
        moved[fewest(g, i) - 1] = carried
