"""Our effects beside the published ones: intervals in rows."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, ScalarFormatter

from gnnstudy.papers.grids import LABELS
from gnnstudy.report.style import BLACK, GREY, ORANGE, WIDTH, model_label, say_empty

# Lines stop at their values, or an interval would seem to reach a range or a boundary that it just misses.
OURS: dict[str, Any] = {"color": BLACK, "marker": "o", "ms": 4, "lw": 1.2, "solid_capstyle": "butt"}
ALIKE: dict[str, Any] = OURS | {"color": GREY, "markerfacecolor": "white"}
PRINTED: dict[str, Any] = {"color": ORANGE, "lw": 7, "solid_capstyle": "butt"}
MEAN = "Mean"  # the label of a row that averages those above it


def plot_effects(table: pd.DataFrame, labels: Sequence[str], *, ax: Axes, boundary: float = 0) -> Axes:
    """Rows of `intervals` from the top down, over any published range, `paper_low` to `paper_high`."""
    if table.empty:
        return say_empty(ax, "no paired runs")
    for y, row in enumerate(table.to_dict("records")):
        if pd.notna(row.get("paper_low")):
            printed = [row["paper_low"], row["paper_high"]]
            ax.plot(printed, [y, y], **PRINTED)
            # A line of no length is not drawn, so a mark in the middle shows a single published figure.
            ax.plot(np.mean(printed), y, color=ORANGE, marker="|", ms=6, mew=2)
        look = OURS | {"marker": "d", "lw": 1.8} if labels[y] == MEAN else OURS
        ax.plot([row["low"], row["difference"], row["high"]], [y] * 3, markevery=[1], **look)
        if labels[y] == MEAN:
            ax.axhspan(y - 0.5, y + 0.5, color="0.94", linewidth=0, zorder=0)
        if pd.notna(row.get("like_low")):
            alike = [row["like_low"], row["like_estimate"], row["like_high"]]
            ax.plot(alike, [y + 0.3] * 3, markevery=[1], **ALIKE)
    ax.axvline(boundary, color=GREY, linewidth=0.8, zorder=1)
    ax.set_yticks(range(len(table)), labels)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x")
    return ax


def magnify_zero(ax: Axes) -> None:
    """On a linear scale, the largest published leads would shrink our intervals to dots."""
    ax.set_xscale("symlog", linthresh=1, linscale=0.7)
    ax.xaxis.set_major_locator(FixedLocator([-30, -10, -3, -1, 0, 1, 3, 10, 30]))
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.set_xlabel(f"{ax.get_xlabel()}\nLogarithmic beyond ±1")


def effects_figure(
    title: str, xlabel: str, panels: dict[str, pd.DataFrame], *, shared: bool = False, note: str = ""
) -> Figure:
    """A page-wide figure with a panel of `plot_effects` for each table, whose rows have a `label`.

    With `shared`, the panels have one scale and one set of rows. `note` stands above the legend.
    """
    panels = {name: table for name, table in panels.items() if len(table)} or {
        "": pd.DataFrame({"label": []})
    }
    if shared:
        labels = pd.concat(panels.values())["label"].drop_duplicates().to_frame()
        panels = {name: labels.merge(table, how="left") for name, table in panels.items()}
    rows = max(len(table) for table in panels.values())
    figure, axes = plt.subplots(
        1,
        len(panels),
        figsize=(WIDTH, 1.5 + 0.19 * max(rows, 4) + 0.5 * bool(note)),
        squeeze=False,
        sharex=shared,
        sharey=shared,
    )
    for ax, (name, table) in zip(axes.flat, panels.items(), strict=True):
        plot_effects(table, list(table["label"]), ax=ax).set(title=name, xlabel=xlabel)
    figure.suptitle(title)
    printed = any("paper_low" in table and table["paper_low"].notna().any() for table in panels.values())
    _legend(figure, printed=printed, note=note)
    return figure


def leads_figure(
    title: str, xlabel: str, where: str, leads: pd.DataFrame, gains: dict[str, pd.DataFrame]
) -> tuple[Figure, pd.DataFrame]:
    """The figure of Gapformer's Table 2 or 3, and its numbers.

    `leads` has an interval for each rival, which `where` describes. `gains` has one for each graph
    and for their `MEAN`, under "gapformer" and "gapformer-local".
    """
    rivals = leads.assign(label=leads["model_rival"].map(model_label))
    panels = {f"Gapformer minus each baseline,\n{where}": rivals}
    numbers = [rivals]
    for model, scope, name in (("gapformer", "Global", "AGP-G"), ("gapformer-local", "Local", "AGP-L")):
        table = gains[model].dropna(subset="low")
        labels = table["dataset"].replace(LABELS)
        panels[f"{scope} pooling ({name}) minus none"] = table.assign(label=labels)
        numbers.append(table.assign(label=[f"{label}, {name}" for label in labels]))

    left, top, bottom = panels
    rows = max(len(panels[left]), len(panels[top]) + len(panels[bottom]) + 4)
    mosaic: Any = [[left, top], [left, bottom]]
    figure, axes = plt.subplot_mosaic(mosaic, figsize=(WIDTH, 2.1 + 0.18 * rows), width_ratios=[1.2, 1])
    axes[top].sharex(axes[bottom])
    xlabel = textwrap.fill(xlabel, 40)  # a longer line runs off the right edge
    for name, table in panels.items():
        plot_effects(table, list(table["label"]), ax=axes[name]).set(title=name, xlabel=xlabel)
    figure.suptitle(title)
    _legend(figure, printed=any(table["paper_low"].notna().any() for table in panels.values()))
    columns = ["label", "runs", "difference", "low", "high", "paper_low", "paper_high"]
    return figure, pd.concat(numbers, ignore_index=True)[columns]


def _legend(figure: Figure, *, printed: bool, note: str = "") -> None:
    entries = {"Ours, with its 95% interval": Line2D([], [], **OURS)}
    if printed:
        entries["Published, least to greatest"] = Line2D([], [], **PRINTED)
    above: dict[str, Any] = {"title": textwrap.fill(note, 120), "title_fontsize": 7.5}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=2, **above)
