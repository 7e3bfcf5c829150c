"""What can be amiss in a case."""

from typing import NamedTuple

# These are never allowed, whatever the tuning constants are.
ERRORS = (
    "wrong",
    "short of infimum",
    "wrong objective",
    "unproven",
    "gap too low",
    "false warning",
    "missed warning",
    "wrong separating set",
    "wrong aliased set",
    "wrong errors",
    "wrong test",
    "wrong prediction",
    "unequal",
    "exception",
    "hang",
)
KINDS = (*ERRORS, "unconverged", "over one second", "undecided")


class Finding(NamedTuple):
    kind: str
    detail: str
