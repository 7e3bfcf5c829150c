"""python -m benchmarks.figures [section ...] measures again and rewrites docs/performance.md."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
SEED = "307"  # Nothing was tuned on it.
SECTIONS = {
    "peers": f"benchmarks.peers --seed {SEED} --limit 20 --chart docs/images/peers.svg",
    "serial": "benchmarks.serial",
    "paths": "benchmarks.versus penalties",
    "many": "benchmarks.versus batch scans",
    "batches": "benchmarks.batches",
    "statistics": "benchmarks.versus inference studies families",
    "dask": "benchmarks.versus distributed",
    "stream": "benchmarks.big_stream",
    "losses": "benchmarks.versus fits small after functions --below 1.5",
}


def measure(section: str) -> str:
    # Where these pin OpenBLAS to an older processor, they would handicap what we compare with.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", *SECTIONS[section].split()]
    output = subprocess.check_output(command, cwd=ROOT, env=environment | {"SEED": SEED}, text=True)
    return output.strip() if "| ---" in output else f"```text\n{output.strip()}\n```"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    for section in parser.parse_args().sections:
        figures, marker = measure(section), f"<!-- {section} -->"
        before, _, after = re.split(marker, PAGE.read_text())
        PAGE.write_text(f"{before}{marker}\n\n{figures}\n\n{marker}{after}")


if __name__ == "__main__":
    main()
