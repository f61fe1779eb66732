"""The plots of the Gapformer notebooks. A table goes in and axes come out; the notebook saves them."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from gnnlib.display import counted
from gnnlib.report.style import (
    BLACK,
    GREY,
    METRIC_STYLE,
    model_label,
    model_style,
    panel_grid,
    say_empty,
)
from gnnlib.report.tables import departures, why_empty

HOLLOW: dict[str, Any] = {"markerfacecolor": "white", "markeredgewidth": 0.9}


def panels(titles: Sequence[str], *, height: float, most: int = 4, **share: Any) -> tuple[Figure, list[Axes]]:
    """A page-wide figure with one panel for each title, in even rows of at most `most`."""
    rows = max(math.ceil(len(titles) / max(most, 1)), 1)
    figure, axes = panel_grid(len(titles), math.ceil(len(titles) / rows), max(height, 2), **share)
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
    return figure, axes


def caption(figure: Figure, text: str, summary: pd.DataFrame | None = None) -> None:
    """Put `text` under the figure, with the runs behind `summary` and how they depart from the paper."""
    if summary is not None and summary["n"].any():
        fewest, most = summary.loc[summary["n"] > 0, "n"].agg(["min", "max"])
        runs = f"{fewest} to {most} runs" if fewest < most else counted(most, "run")
        text = f"Mean ± s.d. of {runs}. {text}"
        if departures(summary):
            text += f" Departures from the paper, in some or all cells: {'; '.join(departures(summary))}."
    figure.supxlabel(textwrap.fill(text, 128), fontsize=7.5, color="0.25")


def plot_beside_published(rows: pd.DataFrame, order: Sequence[str], *, ax: Axes) -> Axes:
    """One dataset's accuracies. `rows` has `model`, `mean`, `sd`, `published` and `published_sd`.

    With a `state` too, a row that lacks our score says why.
    """
    for row in rows.to_dict("records"):
        look: dict[str, Any] = model_style(row["model"]) | {"linewidth": 0.8, "capsize": 0, "markersize": 3.8}
        y = list(order).index(row["model"])
        ax.errorbar(row["published"], y + 0.19, xerr=row["published_sd"], **look, **HOLLOW, alpha=0.65)
        ax.errorbar(row["mean"], y - 0.19, xerr=row["sd"], **look)
        if pd.isna(row["mean"]) and "state" in row:
            place, text = ax.get_yaxis_transform(), why_empty(row["state"])
            ax.text(0.5, y - 0.19, text, transform=place, ha="center", va="center", color=GREY, size=6)
    ax.xaxis.set_major_locator(_round_ticks(4))
    ax.set_xlabel("Test accuracy (%)", fontsize=8)
    return _name_rows(ax, [model_label(model) for model in order])


def plot_cost_ratios(rows: pd.DataFrame, column: str, *, ax: Axes) -> Axes:
    """One dataset's costs as multiples of GAT's. `rows` has `model`, `column` and `published_<column>`."""
    for y, row in enumerate(rows.to_dict("records")):
        look = model_style(row["model"])
        ax.plot(row[f"published_{column}"], y + 0.17, **look, **HOLLOW, alpha=0.65)
        ax.plot(row[column], y - 0.17, **look)
    ax.axvline(1, color=GREY, linestyle=":", linewidth=1, zorder=1)
    ax.set_xscale("log")
    ax.set_xlim(min(ax.get_xlim()[0], 0.6), max(ax.get_xlim()[1], 12))
    _plain_ticks(ax.xaxis, (1,))
    ax.set_xlabel("× GAT", fontsize=8)
    return _name_rows(ax, [model_label(model) for model in rows["model"]])


def source_legend(figure: Figure) -> None:
    """Say that our values are filled and the published ones hollow."""
    marks = [plt.Line2D([], [], color=BLACK, marker="o", linestyle="", **look) for look in ({}, HOLLOW)]
    figure.legend(marks, ["Ours", "Published"], loc="outside upper right", ncols=2)


def plot_variants(rows: pd.DataFrame, reference: str, *, ax: Axes) -> Axes:
    """One dataset's rows of `summarise`, a variant each, with a line at the `reference` variant."""
    names = [row["variant"] or model_label(row["model"]) for row in rows.to_dict("records")]
    for y, row in enumerate(rows.to_dict("records")):
        ax.errorbar(row["mean"], y, xerr=row["sd"], **model_style(row["model"]))
        if row["variant"] == reference and row["n"]:
            ax.axvline(row["mean"], color=GREY, linestyle=":", linewidth=1)
        if not row["n"] and rows["n"].any():
            place = ax.get_yaxis_transform()
            ax.text(0.5, y, why_empty(row["state"]), transform=place, ha="center", va="center", color=GREY)
    ax.xaxis.set_major_locator(_round_ticks(4))
    if rows["n"].any():
        ax.set_xlabel("Test accuracy (%)", fontsize=8)
    else:
        say_empty(ax, _reasons(rows))
    return _name_rows(ax, names)


def plot_sweep(rows: pd.DataFrame, setting: str, *, ax: Axes) -> Axes:
    """One dataset's accuracy over the variants named "<setting>=<value>", evenly spaced in their order."""
    swept = rows[rows["variant"].str.startswith(f"{setting}=")]
    if not swept["n"].any():
        return say_empty(ax, _reasons(swept))
    ax.errorbar(range(len(swept)), swept["mean"], yerr=swept["sd"], **model_style("gapformer"))
    for row in rows[(rows["variant"] == "") & (rows["n"] > 0)].to_dict("records"):
        look = model_style(row["model"])
        ax.axhline(row["mean"], color=look["color"], linestyle="--", linewidth=1, label=look["label"])
        ax.legend()
    ax.set_xticks(range(len(swept)), [variant.partition("=")[2] for variant in swept["variant"]])
    ax.set_xlim(-0.4, len(swept) - 0.6)
    ax.yaxis.set_major_locator(_round_ticks(6))
    ax.grid(axis="y")
    return ax


def plot_scaling(costs: pd.DataFrame, column: str, slopes: pd.Series, *, ax: Axes) -> Axes:
    """`column` against `nodes` for each `model`, log-log, with the line of each model's fitted slope."""
    costs = costs.dropna(subset=column)
    if costs.empty:
        return say_empty(ax, "not run")
    for model, rows in costs.groupby("model", sort=False):
        look, slope = model_style(str(model)), slopes.get(model, math.nan)
        nodes, cost = np.log(rows["nodes"].to_numpy(float)), np.log(rows[column].to_numpy(float))
        if not math.isnan(slope):
            look["label"] += f": slope {slope:.2f}"
            ax.plot(np.exp(nodes), np.exp(cost.mean() + slope * (nodes - nodes.mean())), color=look["color"])
        ax.plot(rows["nodes"], rows[column], linestyle="", **look)
    ax.set(xscale="log", yscale="log", xlabel="Nodes")
    _plain_ticks(ax.xaxis, (1, 3))
    _plain_ticks(ax.yaxis, (1, 3))
    ax.grid()
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=1)
    return ax


def plot_field(fields: pd.DataFrame, *, ax: Axes) -> Axes:
    """The mean receptive field of each model (a row) at each depth (a column)."""
    if fields.isna().all(axis=None):
        return say_empty(ax, "not counted")
    for model, sizes in fields.iterrows():
        # Full attention and global pooling both see everything, so one is drawn larger, behind the other.
        behind: dict[str, Any] = {"markersize": 9, "linewidth": 3} if model == "gt-full" else {}
        ax.plot(fields.columns, sizes, **model_style(str(model)), **behind)
    ax.set(xlabel="Layers", ylabel="Nodes that reach a node, on average", yscale="log")
    _plain_ticks(ax.yaxis, (1,))
    ax.grid(axis="y")
    ax.legend(loc="lower right")
    return ax


def plot_work(kinds: pd.DataFrame, *, ax: Axes) -> Axes:
    """Each model's attention `scores` and `pooled` keys together, on a log scale."""
    work = kinds["scores"] + kinds["pooled"]
    if work.isna().all():
        return say_empty(ax, "not counted")
    for y, (model, count) in enumerate(work.items()):
        ax.plot(count, y, **model_style(str(model)), markersize=6)
        ax.annotate(f"{count:,.0f}", (count, y), (0, 6), textcoords="offset points", ha="center", size=7.5)
    ax.set(xscale="log", xlim=(work.min() / 3, work.max() * 3), xlabel="Scores, plus keys pooled")
    _name_rows(ax, [model_label(model).replace(" (A", "\n(A") for model in work.index])
    ax.tick_params(labelleft=True)
    return ax


def plot_recall(classes: pd.DataFrame, scores: Mapping[str, Any], *, ax: Axes) -> Axes:
    """Each class's `recall` as a bar, in the order given, under lines for the two accuracies in `scores`."""
    names = [f"{row['class']}\n({row['size']:,})" for row in classes.to_dict("records")]
    ax.bar(names, 100 * classes["recall"].astype(float), color="0.72", label="Recall of the class")
    for metric, dashes in (("accuracy", "-"), ("balanced_accuracy", "--")):
        look = METRIC_STYLE[metric]
        ax.axhline(100 * scores[metric], color=look["color"], linestyle=dashes, label=look["label"])
    ax.set(xlabel="Class (and its size)", ylabel="Test score (%)", ylim=(0, 100))
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _name_rows(ax: Axes, names: Sequence[str]) -> Axes:
    ax.set_yticks(range(len(names)), names)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, labelleft=ax.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    for y in range(0, len(names), 2):
        ax.axhspan(y - 0.5, y + 0.5, color="0.96", linewidth=0, zorder=0)
    return ax


def _round_ticks(most: int) -> MaxNLocator:
    return MaxNLocator(most, steps=[1, 2, 5, 10])


def _plain_ticks(axis: Any, multiples: tuple[int, ...]) -> None:
    axis.set_major_locator(LogLocator(subs=multiples, numticks=20))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_formatter(NullFormatter())


def _reasons(rows: pd.DataFrame) -> str:
    return ", ".join(dict.fromkeys(map(why_empty, rows["state"]))) or "not run"
