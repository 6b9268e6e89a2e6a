"""The README's chart of leads."""

from __future__ import annotations

import math
from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Comparison, summary

AHEAD, BEHIND, MUTED = "#2a6fb0", "#c8552d", "#666666"


def draw(comparisons: list[Comparison], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    leads = [1.0]
    for position, row in enumerate(comparisons):
        label, lead = row.verdict, row.lead or 1.0
        if row.lead is not None:
            label = f"{lead:.1f}x  {row.fastest_peer}"
            axes.barh(position, lead - 1, left=1, height=0.7, color=AHEAD if lead >= 1 else BEHIND)
            leads.append(lead)
        style = {"va": "center", "fontsize": 9, "color": MUTED if row.lead is None else "black"}
        axes.annotate(label, (max(lead, 1), position), (5, 0), textcoords="offset points", **style)

    # On a logarithmic axis, twice as fast and half as fast are bars of one length.
    low, high = math.floor(math.log2(min(leads))), math.ceil(math.log2(max(leads)) * 1.25 + 0.3)
    axes.set_xscale("log", base=2)
    ticks = [2.0**power for power in range(low, high + 1)]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(comparisons)), [row.workload.name for row in comparisons])
    axes.set(xlim=(ticks[0], ticks[-1]), ylim=(len(comparisons) - 0.4, -0.6), axisbelow=True)
    axes.set_xlabel("Time of the fastest peer (named) over jitgrad's")
    axes.set_title(f"{title}\n{summary(comparisons)}", loc="left", fontsize=11)
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="x", color="#e4e4e4")
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=130)
