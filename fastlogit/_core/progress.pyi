# It is for Cython only: see progress.pxd.
