"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    shown: bool, unit: str, total: int | None = None
) -> Iterator[Callable[..., object]]:
    """Gives a function that advances the bar by a number of units, by default one."""
    if not shown:
        yield lambda units=1: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit=unit, desc="fastlogit") as bar:
        yield bar.update
