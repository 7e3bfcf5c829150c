"""Time fastlogit against the fastest installed peer, to a fixed accuracy.

A peer's fit counts when its objective is within 1e-6 (relative) of the optimum, and it gets the
loosest tolerance that counts. fastlogit runs at its defaults and must also be within 0.01 / rows.
The whole fit is timed, input checks included; imports and first-call compilation are not.
"""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.peers.race import race
from benchmarks.peers.report import draw_chart, table
from benchmarks.peers.workloads import WORKLOADS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--limit", type=float, default=120, help="seconds allowed for one fit")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups in this SVG or PNG file")
    parser.add_argument("--table", type=Path, help="also write the Markdown table to this file")
    parser.add_argument(
        "--survey", action="store_true", help="try every peer, not the known fastest"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(sorted(unknown))}")
    for path in filter(None, (args.table, args.chart)):
        path.parent.mkdir(parents=True, exist_ok=True)
    # Where these pin OpenBLAS to an older processor, they would handicap the peers' processes.
    os.environ.pop("OPENBLAS_CORETYPE", None)
    os.environ.pop("OPENBLAS_L2_SIZE", None)

    outcomes = [race(name, args.seed, args.limit, args.survey) for name in args.names or WORKLOADS]
    print(table(outcomes), end="")
    if args.table:
        args.table.write_text(table(outcomes))
    if args.chart:
        draw_chart(outcomes, args.chart)
    return int(any(outcome.ours is None for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
