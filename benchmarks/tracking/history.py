"""Records a run of the suite, and draws all recorded runs on one self-contained page."""

import argparse
import html
import io
import json
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from benchmarks.tracking.builds import ROOT
from benchmarks.tracking.runs import SUITE, start

STEP = 1.12
PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>fastlogit's speed over time</title>
<style>body {{ font-family: sans-serif; max-width: 75rem; margin: 2rem auto }}
svg {{ width: 100%; height: auto }}</style>
<h1>fastlogit's speed over time</h1>
<p>Milliseconds for the fastest round. Dashed lines mark steps: red is slower, and blue faster.
A plus after a commit means uncommitted changes.</p>
{}</html>"""

Run = dict[str, Any]


def find_steps(times: Sequence[float]) -> dict[int, float]:
    """{index: ratio} of each change of level. A lone outlier counts only while it is the latest."""
    steps, since = {}, 0
    for i in range(1, len(times)):
        level, ahead = median(times[since:i][-5:]), times[i : i + 3]
        if min(ahead) > level * STEP or max(ahead) < level / STEP:
            steps[i], since = median(ahead) / level, i
    return steps


def draw(runs: list[Run]) -> str:
    commits = [run["commit_info"] for run in runs]
    labels = {i: each["id"][:7] + "+" * each["dirty"] for i, each in enumerate(commits)}
    series: dict[str, dict[int, float]] = defaultdict(dict)
    for i, run in enumerate(runs):
        for each in run["benchmarks"]:
            series[each["param"]][i] = 1e3 * each["stats"]["min"]
    rows = (len(series) + 2) // 3
    figure = Figure((13, 2.6 * rows), layout="constrained")
    for place, (case, points) in enumerate(series.items(), 1):
        axes, x, times = figure.add_subplot(rows, 3, place), list(points), list(points.values())
        axes.plot(x, times, ".-", color="0.2")
        axes.set(ylim=(0, 1.4 * max(times)), xlim=(-0.5, len(runs) - 0.5), ylabel="ms")
        axes.set_title(case, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(lambda value, _: labels.get(value, ""))
        for i, ratio in find_steps(times).items():
            colour, text = (
                "tab:red" if ratio > 1 else "tab:blue",
                f"{ratio - 1:+.0%} {labels[x[i]]}",
            )
            axes.axvline(x[i], color=colour, linestyle="--")
            axes.text(x[i], 0, f" {text}", color=colour, rotation=90, ha="right", va="bottom")
    figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def page(storage: Path) -> str:
    by_machine = defaultdict(list)
    for file in sorted(storage.glob("*/*.json")):  # Their names start with a serial number.
        run = json.loads(file.read_text())
        by_machine[f"{run['machine_info']['node']} ({file.parent.name})"].append(run)
    sections = (f"<h2>{html.escape(name)}</h2>{draw(runs)}" for name, runs in by_machine.items())
    return PAGE.format("\n".join(sections))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", type=Path, default=ROOT / ".benchmarks")
    parser.add_argument("--machine", help="by default, the host's name")
    parser.add_argument("--draw-only", action="store_true")
    arguments = parser.parse_args()
    storage = arguments.storage.resolve()
    storage.mkdir(parents=True, exist_ok=True)
    if not arguments.draw_only:
        options = [SUITE, "--rounds=150", "--benchmark-autosave", f"--benchmark-storage={storage}"]
        options += [f"--machine={arguments.machine}"] * bool(arguments.machine)
        if start(ROOT, options).wait():
            sys.exit("The suite failed.")
    (storage / "history.html").write_text(page(storage), encoding="utf-8")
    print(storage / "history.html")


if __name__ == "__main__":
    main()
