# It is for Cython only: see schedule.pxd.
