# It is for Cython only: see history.pxd.
