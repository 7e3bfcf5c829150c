"""The outcomes of the races as a Markdown table and as a chart."""

from pathlib import Path
from statistics import geometric_mean

from benchmarks.peers.race import Outcome
from benchmarks.peers.worker import Timing


def table(outcomes: list[Outcome]) -> str:
    lines = [
        "| workload | rows | columns | classes | fastlogit | fastest peer | its time | speed-up "
        "| passes | over the floor |",
        "| --- | ---: | ---: | ---: | ---: | --- | ---: | ---: | ---: | ---: |",
        *map(_row, outcomes),
    ]
    if ratios := [outcome.speed_up for outcome in outcomes if outcome.speed_up]:
        lines.append(
            f"\nOver the {len(ratios)} of {len(outcomes)} workloads that both sides finished: "
            f"geometric mean {geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x."
        )
    return "\n".join(lines) + "\n"


def draw_chart(outcomes: list[Outcome], path: Path) -> None:
    from matplotlib.figure import Figure

    ranked = sorted(outcomes, key=lambda outcome: outcome.speed_up or 0)
    ratios = [outcome.speed_up or 0 for outcome in ranked]
    figure = Figure(figsize=(8, 1 + 0.3 * len(ranked)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in ratios]
    bars = axes.barh([outcome.workload for outcome in ranked], ratios, 0.65, color=colours)
    axes.bar_label(bars, list(map(_bar_label, ranked)), padding=4, fontsize=9)
    axes.axvline(1, color="0.4", linewidth=0.8, linestyle=":")
    axes.set_title("Speed-up over the fastest peer, to a relative error of 1e-6", loc="left")
    axes.margins(x=0.4, y=0.02)
    axes.spines[:].set_visible(False)
    axes.tick_params(left=False)
    axes.set_xticks([])
    figure.savefig(path, metadata={"Date": None})


def _row(outcome: Outcome) -> str:
    cells = [
        f"`{outcome.workload}`",
        *(f"{size:,}" for size in (*outcome.shape, outcome.n_classes)),
        _duration(outcome.ours),
        outcome.peer.entrant if outcome.peer else "none",
        _duration(outcome.peer),
        f"{outcome.speed_up:.1f}x" if outcome.speed_up else "",
        str(outcome.passes),
        f"{outcome.ours.seconds / outcome.floor:.1f}x" if outcome.ours else "",
    ]
    return f"| {' | '.join(cells)} |"


def _duration(timing: Timing | None) -> str:
    if timing is None:
        return "did not finish"
    return f"{timing.seconds:.2f} s" if timing.seconds > 0.999 else f"{1e3 * timing.seconds:.3g} ms"


def _bar_label(outcome: Outcome) -> str:
    if outcome.ours and outcome.peer:
        return f"{outcome.speed_up:.1f}x  {outcome.peer.entrant}"
    return "no peer finished" if outcome.ours else "fastlogit did not finish"
