"""Sentences about the runs behind the claims of Gapformer's Tables 2 and 3."""

from collections.abc import Mapping, Sequence

import pandas as pd

from gnnstudy.papers.grids import LABELS


def settings_tried(runs: pd.DataFrame) -> str:
    """Which learning rates and widths Gapformer had in `runs`, a table such as `Results.runs`."""
    own = runs[runs["model"] == "gapformer"]
    if own.empty:
        return ""
    tried = own.groupby("dataset", sort=False)[["lr", "hidden"]].nunique().rename(LABELS)
    searched, narrow = tried.index[tried["lr"] > 1], tried.index[tried["hidden"] == 1]
    only = "Only Gapformer's learning rate was searched"
    if searched.empty:
        rate, what = f"Gapformer ran at one learning rate, {own['lr'].iloc[0]:g}.", "one width"
    elif len(searched) == len(tried):
        rate, what = f"{only}, which favours the paper.", "one width"
    else:
        rate = f"{only}, but not on every graph, so this may move. That search favours the paper."
        what = "one rate and one width"
    return f"{rate} It had {what} on {', '.join(narrow)}." if len(narrow) else rate


def against_published(compared: pd.DataFrame, rivals: Sequence[str], graphs: Sequence[str]) -> str:
    """How far Gapformer and its `rivals` lie from their published scores. `compared` is from `beside`."""
    gaps = compared[compared["dataset"].isin(graphs)].groupby("model")["difference"].mean()
    own, others = gaps.reindex(["gapformer"]).mean(), gaps.reindex(list(rivals)).mean()
    return f"Gapformer scores {points_from(own)} its paper, and its rivals {points_from(others)} theirs"


def pooling_worth(gains: Mapping[str, pd.DataFrame]) -> str:
    """What each pooling adds, here and in the paper. `gains` has each variant's intervals, by dataset."""
    pooled, local = (gains[model].dropna(subset="low") for model in ("gapformer", "gapformer-local"))
    return (
        f"global pooling is worth {pooled['difference'].mean():+z.1f} points and local pooling "
        f"{local['difference'].mean():+z.1f}, where the paper has {pooled['paper_low'].mean():+.1f} and "
        f"{local['paper_low'].mean():+.1f}"
    )


def points_from(points: float) -> str:
    """A difference in words, such as "1.9 points below"."""
    return f"{abs(points):.1f} points {'below' if points < 0 else 'above'}"
