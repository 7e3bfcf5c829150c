"""python -m benchmarks.figures [section ...] measures again and rewrites docs/performance.md."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/performance.md"
SEED = "11"
SECTIONS = {
    "peers": "benchmarks.peers --seed 23 --limit 20 --chart docs/images/peers.svg",
    "kernels": "pytest benchmarks -q --benchmark-quiet -k nll_and_gradient",
    "workflows": "benchmarks.versus penalties batch inference distributed",
    "stream": "benchmarks.big_stream",
    "unkind": "benchmarks.versus unkind",
    "fits": "benchmarks.versus fits",
    "small": "benchmarks.versus small",
    "growth": "benchmarks.growth",
    "functions": "benchmarks.versus functions",
}


def measure(section: str) -> str:
    # Where these pin OpenBLAS to an older processor, they would handicap what we compare with.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", *SECTIONS[section].split()]
    output = subprocess.check_output(command, cwd=ROOT, env=environment | {"SEED": SEED}, text=True)
    if section == "kernels":  # The report stands between pytest's own lines.
        output = output.rpartition("==\n")[2].strip().rpartition("\n")[0]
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
