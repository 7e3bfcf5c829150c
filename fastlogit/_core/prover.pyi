# It is for Cython only: see prover.pxd.
