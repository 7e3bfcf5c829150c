from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

def shared_time() -> float: ...
def shard_rows(
    rows: int, nanoseconds: float, result_size: int = 0, align: int = 16
) -> list[tuple[int, int]]: ...
def map_reduce(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    threads: int | None,
    combine: Callable[[Any, Any], Any] = ...,
) -> _Result: ...
