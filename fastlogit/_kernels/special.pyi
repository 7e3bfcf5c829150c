import numpy as np

LONGEST_STRIDED_AXIS: int

sigmoid: np.ufunc
log_sigmoid: np.ufunc
softplus: np.ufunc
logit: np.ufunc
odds: np.ufunc
logsumexp: np.ufunc
softmax: np.ufunc
log_softmax: np.ufunc

def normalise_middle(function: np.ufunc, z: np.ndarray, out: np.ndarray) -> None: ...
