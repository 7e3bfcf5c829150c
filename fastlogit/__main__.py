"""Runs a script or a module with scikit-learn's logistic regressions replaced by ours."""

import os
import runpy
import sys

from ._sklearn.patch import patch_sklearn

USAGE = "usage: python -m fastlogit (script.py | -m module) [arguments]"


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(__doc__, USAGE, sep="\n", file=sys.stderr)
        sys.exit(0 if sys.argv[:1] in (["-h"], ["--help"]) else 2)
    if not is_module and not os.path.exists(sys.argv[0]):
        sys.exit(f"python -m fastlogit: there is no file {sys.argv[0]!r}.")
    patch_sklearn()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:  # As for `python script.py`, and not the working directory.
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
