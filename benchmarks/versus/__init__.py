"""Each operation beside what a user would otherwise call.

A module here has `comparisons()`, which yields them one at a time, so that their data does not
pile up in memory.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Comparison(NamedTuple):
    name: str
    ours: Callable[[], Any]
    rivals: Mapping[str, Callable[[], Any]]
    # Given our result and a rival's: asserts that ours is as good, and may return a remark.
    check: Callable[[Any, Any], str | None] | None = None
