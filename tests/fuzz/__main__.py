"""Runs seeded unkind cases, and prints each offending one and the counts."""

import argparse
import faulthandler
import sys
import time
from collections import Counter

from .cases import make_case
from .judge import ERRORS, KINDS, judge
from .tuning import scale_tuning

ALLOWED_SHARES = {"unconverged": 0.002, "over one second": 0.005}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=2000)
    add("--only", type=int, nargs="+", metavar="INDEX", help="rerun these, with every finding")
    add("--small", action="store_true", help="the smaller cases that the tests run")
    add("--scale-tuning", type=float, metavar="F", help="multiply every tuning constant by F")
    add("--patience", type=int, default=60, metavar="SECONDS", help="before a case is a hang")
    add("--ignore", nargs="+", default=[], choices=KINDS, metavar="KIND", help="leave these out")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    ignored = set(arguments.ignore)
    if arguments.scale_tuning is not None:
        scale_tuning(arguments.scale_tuning)
        ignored |= set(ALLOWED_SHARES)
    indices, counts, began = arguments.only or range(arguments.cases), Counter(), time.monotonic()
    for index in indices:
        case = make_case(arguments.seed, index, arguments.small)
        # A compiled loop may not hear the alarm. This ends the run with a traceback.
        faulthandler.dump_traceback_later(5 * arguments.patience + 120, exit=True)
        if sys.stderr.isatty():
            print(index, end="\r", file=sys.stderr)
        findings = [each for each in judge(case, arguments.patience) if each.kind not in ignored]
        one_of_each = dict(reversed(findings))
        counts.update(one_of_each.keys())
        if arguments.only:
            print(case, *(f"    {kind}: {detail}" for kind, detail in findings), sep="\n")
        elif findings:
            print(case, *(f"{k.upper()}: {v}" for k, v in one_of_each.items()), sep=" | ")
        sys.stdout.flush()
    faulthandler.cancel_dump_traceback_later()

    print(f"\nSeed {arguments.seed}: {len(indices)} cases in {time.monotonic() - began:.0f} s")
    for kind in KINDS:
        if kind not in ignored:
            print(f"{counts[kind]:6}  {kind}")
    limits = dict.fromkeys(ERRORS, 0) | ALLOWED_SHARES
    return int(any(counts[kind] > share * len(indices) for kind, share in limits.items()))


if __name__ == "__main__":
    sys.exit(main())
