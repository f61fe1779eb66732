"""The benchmark's figure."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from gnnlib.report import style

CONTENDERS: dict[str, dict[str, Any]] = {
    "floor": {"color": style.BLACK, "marker": "|", "markersize": 8, "label": "Floor (dense products)"},
    "gnnlib": {"color": style.RED, "marker": "o", "label": "gnnlib"},
    "tuned": {"color": style.BLUE, "marker": "s", "label": "Tuned PyG"},
    "stock": {"color": style.GREY, "marker": "^", "label": "Stock PyG"},
}


def plot_epoch_times(times: pd.DataFrame, *, ax: Axes) -> Axes:
    """`times` has a row for each model and dataset, and a column for each contender."""
    places = range(len(times))
    for contender, look in CONTENDERS.items():
        ax.plot(times[contender], places, linestyle="", **look)
    ax.set_yticks(places, times["dataset"] + ", " + times["model"].map(style.model_label))
    ax.set(xscale="log" if times["gnnlib"].notna().any() else "linear", ylim=(len(times) - 0.5, -0.5))
    ax.grid()
    return ax
