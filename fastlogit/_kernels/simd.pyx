"""Chooses the instruction set, at import."""

import os

cdef fl_instruction_set supported[FL_MAX_INSTRUCTION_SETS]
cdef int count = fl_supported(supported)
cdef fl_instruction_set *chosen = &supported[count - 1]


cdef const fl_primitives *primitives(bint use_float32) noexcept nogil:
    return chosen.float32 if use_float32 else chosen.float64


def available():
    """The instruction sets that this processor runs, slowest first."""
    return tuple([supported[i].name.decode() for i in range(count)])


def active():
    return chosen.name.decode()


def select(name):
    global chosen
    if name not in available():
        raise ValueError(f"FASTLOGIT_SIMD is {name!r}, but this processor runs only {available()}.")
    chosen = &supported[available().index(name)]


select(os.environ.get("FASTLOGIT_SIMD") or active())
