import numpy as np

def expected_draws(importance: np.ndarray, rate: float, threads: int | None) -> list[float]: ...
def draw(
    n: int,
    rates: np.ndarray,
    labels: np.ndarray | None,
    importance: np.ndarray | None,
    seed: int,
    threads: int | None,
) -> tuple[np.ndarray, np.ndarray]: ...
