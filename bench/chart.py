"""The charts of leads, and of time against size."""

from __future__ import annotations

import math
from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Comparison, Measurement, summary
from bench.workload import SETTINGS

AHEAD, BEHIND, MUTED = "#2a6fb0", "#c8552d", "#666666"
NAMES = {"jax": "JAX", "torch": "PyTorch"}


def draw(comparisons: list[Comparison], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.4 + 0.3 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    leads = [1.0]
    for position, row in enumerate(comparisons):
        label, lead = row.verdict, row.lead or 1.0
        if row.lead is not None:
            factor, verdict = (lead, "faster") if lead >= 1 else (1 / lead, "slower")
            peer = NAMES.get(row.fastest_peer, row.fastest_peer)
            label = f"{factor:.{int(factor < 10)}f}x {verdict} than {peer}"
            axes.barh(position, lead - 1, left=1, height=0.7, color=AHEAD if lead >= 1 else BEHIND)
            leads.append(lead)
        style = {"va": "center", "fontsize": 9, "color": MUTED if row.lead is None else "black"}
        axes.annotate(label, (max(lead, 1), position), (5, 0), textcoords="offset points", **style)

    # On a logarithmic axis, twice as fast and half as fast are bars of one length.
    low, high = math.floor(math.log2(min(leads))), math.ceil(math.log2(max(leads)) * 1.6 + 0.8)
    axes.set_xscale("log", base=2)
    ticks = [2.0**power for power in range(low, high + 1)]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_yticks(range(len(comparisons)), [row.workload.name for row in comparisons])
    axes.set(xlim=(ticks[0], ticks[-1]), ylim=(len(comparisons) - 0.4, -0.6), axisbelow=True)
    axes.set_xlabel("Time of the fastest peer over jitgrad's")
    axes.set_title(f"{title}\n{summary(comparisons)}", loc="left", fontsize=11)
    axes.axvline(1, color="black", linewidth=1)
    axes.grid(axis="x", color="#e4e4e4")
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=130)


def draw_sweep(comparisons: list[Comparison], title: str, path: Path) -> None:
    """Time against size, for workloads that are named for their family and their number of elements."""
    families = list(dict.fromkeys(row.workload.family for row in comparisons))
    figure = Figure(figsize=(10, 0.6 + 2.8 * math.ceil(len(families) / 3)), layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontsize=11)
    panels = figure.subplots(math.ceil(len(families) / 3), 3, squeeze=False).ravel()
    for family, axes in zip(families, panels, strict=False):
        rows = [row for row in comparisons if row.workload.family == family]
        for number, engine in enumerate(rows[0].outcomes):
            timed = [row for row in rows if isinstance(row.outcomes[engine], Measurement)]
            sizes = [float(row.workload.name.rpartition("_")[2]) for row in timed]
            seconds = [row.outcomes[engine].seconds for row in timed]
            axes.loglog(
                sizes, seconds, ".-", color=f"C{number}", label=engine, lw=2.2 if engine == "jitgrad" else 1
            )
        axes.set_title(family, fontsize=10)
        axes.set(xlabel="elements", ylabel="seconds")
        axes.grid(color="#e4e4e4")
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def save(comparisons: list[Comparison], size: str, suite: str, path: Path) -> None:
    setting, is_sweep = SETTINGS[size], suite == "sweep"
    inputs = "" if is_sweep else "small " if setting.scale == "small" else "large "
    title = f"The suite “{suite}” on the {'GPU' if setting.on_gpu else 'CPU'}, {inputs}{setting.dtype} inputs"
    (draw_sweep if is_sweep else draw)(comparisons, title, path)
