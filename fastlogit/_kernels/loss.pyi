# Its functions are for Cython only: see reader.pxd.
