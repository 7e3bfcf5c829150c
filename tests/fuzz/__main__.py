"""Runs seeded unkind cases, and prints each offending one and the counts for each model."""

import argparse
import faulthandler
import sys
import time
from collections import Counter

from .findings import ERRORS, KINDS
from .judge import judge
from .mixture import draw_case
from .tuning import scale_tuning

ALLOWED_SHARES = {"unconverged": 0.003, "over one second": 0.005}
LABELS = ("binary", "multinomial", "ordinal", "conditional", "absorbed", "firth", "scan")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--cases", type=int, default=3000)
    add("--only", type=int, nargs="+", metavar="INDEX", help="rerun these, with every finding")
    add("--models", nargs="+", default=LABELS, choices=LABELS, help="skip the others' cases")
    add("--small", action="store_true", help="the smaller cases that the tests run")
    add("--scale-tuning", type=float, metavar="F", help="multiply every tuning constant by F")
    add("--patience", type=int, default=60, metavar="SECONDS", help="before a case is a hang")
    add("--ignore", nargs="+", default=[], choices=KINDS, metavar="KIND", help="leave these out")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    faulthandler.enable()
    ignored = set(arguments.ignore)
    if arguments.scale_tuning is not None:
        scale_tuning(arguments.scale_tuning)
        ignored |= set(ALLOWED_SHARES)
    counts = {
        row: Counter() for row in ("cases", "processor seconds", *KINDS) if row not in ignored
    }
    for index in arguments.only or range(arguments.cases):
        began, case = time.process_time(), draw_case(arguments.seed, index, arguments.small)
        if case.label not in arguments.models:
            continue
        # A compiled loop may not hear the alarm. This ends the run with a traceback.
        faulthandler.dump_traceback_later(5 * arguments.patience + 120, exit=True)
        if sys.stderr.isatty():
            print(index, end="\r", file=sys.stderr)
        findings = [each for each in judge(case, arguments.patience) if each.kind not in ignored]
        one_of_each = dict(reversed(findings))
        for row in ("cases", *one_of_each):
            counts[row][case.label] += 1
        counts["processor seconds"][case.label] += time.process_time() - began
        if arguments.only:
            print(case, *(f"    {kind}: {detail}" for kind, detail in findings), sep="\n")
        elif findings:
            print(case, *(f"{k.upper()}: {v}" for k, v in one_of_each.items()), sep=" | ")
        sys.stdout.flush()
    faulthandler.cancel_dump_traceback_later()

    print_table(f"Seed {arguments.seed}", counts, arguments.models)
    limits, n_cases = dict.fromkeys(ERRORS, 0) | ALLOWED_SHARES, counts["cases"].total()
    shares = {kind: share for kind, share in limits.items() if kind not in ignored}
    return int(any(counts[kind].total() > share * n_cases for kind, share in shares.items()))


def print_table(title, counts, labels):
    print(f"\n{title:20}", *(f"{label:>11}" for label in (*labels, "all")))
    for row, own in counts.items():
        figures = [*(own[label] for label in labels), own.total()]
        print(f"{row:20}", *(f"{figure:11.0f}" for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
