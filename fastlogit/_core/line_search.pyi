# Its functions are for Cython only: see line_search.pxd.
