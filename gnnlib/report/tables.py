"""Tables that show every number, mark every departure, and say why a cell is empty."""

import html
import math
import string
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gnnlib.display import html_table, text_table
from gnnlib.report.style import model_label

CELL = ["model", "dataset", "variant"]

_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": "$<$", ">": "$>$", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "—": "---", "…": r"\dots{}",
    "±": r"$\pm$", "×": r"$\times$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "≈": r"$\approx$",
    "→": r"$\to$", "†": r"\dag{}", "²": "$^2$", "′": "$'$", "·": r"$\cdot$", "α": r"$\alpha$",
    "β": r"$\beta$", "τ": r"$\tau$", "ρ": r"$\rho$", "Δ": r"$\Delta$",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Table:
    """A DataFrame and its footnotes, shown whole. pandas would elide rows, which nbval then cannot check."""

    frame: pd.DataFrame
    notes: Sequence[str] = ()
    digits: int = 2
    bold: Collection[tuple[int, int]] = ()  # the row and the column of each cell that is set in bold

    def _rows(self) -> list[list[str]]:
        """The heading, then each row, as text."""
        flat = flatten(self.frame)
        body = flat.itertuples(index=False, name=None)
        return [list(flat.columns), *([_text(value, self.digits) for value in row] for row in body)]

    def __repr__(self) -> str:
        return "\n".join([text_table(self._rows(), left=True), *self.notes])

    def _repr_html_(self) -> str:
        notes = "<br>\n".join(map(html.escape, self.notes))
        return html_table(self._rows(), bold=self.bold) + (f"<p><small>{notes}</small></p>" if notes else "")

    def to_csv(self) -> str:
        head, *body = self._rows()
        return pd.DataFrame(body, columns=head).to_csv(index=False, lineterminator="\n")

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package, followed by the footnotes."""
        rows = [list(map(_latex, row)) for row in self._rows()]
        for row, column in self.bold:
            rows[1 + row][column] = rf"\textbf{{{rows[1 + row][column]}}}"
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        columns = "l" + "r" * (len(rows[0]) - 1)
        lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        notes = [rf"\par{{\footnotesize {_latex(note)}}}" for note in self.notes]
        return "\n".join([*lines, r"\end{tabular}", *notes, ""])


def flatten(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy with one row of headings, and with the index as columns unless it only counts rows."""
    counts_rows = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    flat = frame.copy()
    flat.columns = [
        " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in flat.columns
    ]
    if counts_rows or (frame.index.names == [None] and len(frame) == 0):
        return flat.reset_index(drop=True)
    return flat.reset_index(names=[str(name or "") for name in frame.index.names], allow_duplicates=True)


def _text(value: Any, digits: int) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if pd.api.types.is_float(value):
        return f"{round(float(value), 10):z.{digits}f}"  # the first rounding removes the processor's noise
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)


def mean_sd(mean: float, sd: float, digits: int = 2) -> str:
    """Format a score as "80.27 ± 4.01". A single run has no deviation, and gives the mean alone."""
    return _text(mean, digits) + ("" if math.isnan(sd) else f" ± {_text(sd, digits)}")


def summarise(cells: pd.DataFrame, chosen: pd.DataFrame, value: str = "test_accuracy") -> pd.DataFrame:
    """Summarise the column `value` of the `chosen` runs, for each row of `Results.cells`.

    Returns `cells` with three more columns: the `mean` and the sample `sd` in per cent, and the count `n`.
    """
    scores = (
        {key: 100 * runs[value].astype(float) for key, runs in chosen.groupby(CELL)} if len(chosen) else {}
    )
    none = pd.Series(dtype=float)
    found = [scores.get(key, none) for key in cells[CELL].itertuples(index=False, name=None)]
    return cells.assign(
        mean=pd.Series([each.mean() for each in found], cells.index, float),
        sd=pd.Series([each.std() for each in found], cells.index, float),
        n=pd.Series([each.count() for each in found], cells.index, int),
    )


def why_empty(state: str) -> str:
    """A cell's state in words.

    A finished cell is empty only where its metric is undefined. A partial one is empty where its runs are of
    other configurations, or its search has no winner yet.
    """
    return {"done": "n/a", "partial": "no score yet"}.get(state, state.replace("-", " "))


def departures(summary: pd.DataFrame) -> list[str]:
    """Each way in which the filled cells of `summary` depart from their paper, once."""
    filled = summary[summary["n"] > 0].to_dict("records")
    return list(dict.fromkeys(text for row in filled for text in _departures(row)))


def _departures(row: Mapping[Any, Any]) -> list[str]:
    if row["n"] < row["wanted"]:
        return [*row["departures"], "some runs are still missing"]
    return list(row["departures"])


def score_table(
    summary: pd.DataFrame,
    index: str | list[str] = "model",
    columns: str = "dataset",
    *,
    labels: Mapping[str, str] | None = None,
    digits: int = 2,
) -> Table:
    """The rows of `summarise` as a grid of "mean ± s.d. (runs) marks", in the order in which they come.

    `labels` gives the printed names of datasets or variants. Models always get theirs.
    """
    letters = [*string.ascii_lowercase, *(a + b for a in "abc" for b in string.ascii_lowercase)]
    marks = dict(zip(departures(summary), letters, strict=False))
    keys = [*([index] if isinstance(index, str) else index), columns]
    texts = []
    reasons: dict[str, list[str]] = {}
    for row in summary.to_dict("records"):
        if row["n"]:
            mark = ",".join(sorted(marks[text] for text in _departures(row)))
            texts.append(f"{mean_sd(row['mean'], row['sd'], digits)} ({row['n']}) {mark}".strip())
            continue
        texts.append(why_empty(row["state"]))
        if row["state"] in ("over-budget", "out-of-memory", "failed") and row["reason"]:
            place = ", ".join(_label(key, row[key], labels) for key in keys if row[key] != "")
            reasons.setdefault(row["reason"], []).append(place)
    notes = ["Mean ± standard deviation (number of runs), in per cent."]
    notes += [f"{mark}: {text}." for text, mark in marks.items()]
    notes += [f"{'; '.join(places)}: {reason}" for reason, places in reasons.items()]
    return Table(spread(summary.assign(text=texts), "text", index, columns, labels=labels), notes)


def beside(summary: pd.DataFrame, printed: pd.DataFrame) -> pd.DataFrame:
    """Add a paper's `printed` numbers to `summary`.

    The new columns are `published`, `published_sd`, `published_note` and our `difference` from them.
    """
    names = {"mean": "published", "sd": "published_sd", "note": "published_note"}
    both = summary.merge(printed[["model", "dataset", *names]].rename(columns=names), how="left")
    return both.assign(difference=both["mean"] - both["published"])


def published_table(compared: pd.DataFrame, *, labels: Mapping[str, str] | None = None) -> Table:
    """The rows of `beside` as a grid of "published ± s.d. (ours minus published)"."""

    def text(row: Mapping[Any, Any]) -> Any:
        if math.isnan(row["published"]):
            return row["published_note"]
        gap = "" if math.isnan(row["difference"]) else f" ({round(row['difference'], 10):+z.2f})"
        return mean_sd(row["published"], row["published_sd"]) + gap

    frame = spread(compared.assign(text=list(map(text, compared.to_dict("records")))), "text", labels=labels)
    return Table(frame, ["Published mean ± standard deviation (ours minus published), in per cent."])


def winners(chosen: pd.DataFrame, setting: str, *, labels: Mapping[str, str] | None = None) -> pd.DataFrame:
    """A grid of the values of a numeric `setting` among the `chosen` runs of each model and dataset."""
    won = (
        chosen.reindex(columns=["model", "dataset", setting])
        .dropna()
        .groupby(["model", "dataset"], sort=False)
    )
    texts = won[setting].agg(lambda values: "/".join(f"{value:g}" for value in sorted(set(values))))
    return spread(texts.reset_index(), setting, labels=labels)


def trace_table(runs: pd.DataFrame, most: int = 12) -> Table:
    """The first rows of `Results.trace`, with the settings in which its candidates differ."""
    metric = runs["selected_by"].iloc[0]
    settings = runs.loc[:, "device":].drop(columns=["device", "chosen", "command"])
    varied = [name for name in settings if settings[name].astype(str).nunique() > 1]
    shown = runs.sort_values(["seed", "config"]).head(most).reset_index(drop=True)
    shown = shown[["seed", "split", *varied, "epoch", f"val_{metric}", f"test_{metric}", "chosen"]]
    shown[varied] = shown[varied].astype(str)
    notes = ["A chosen run counts in the cell. The others lost on validation data."] if varied else []
    if len(runs) > most:
        notes.append(f"These are the first {most} of {len(runs)} runs. `results.trace` returns them all.")
    return Table(shown, notes, digits=4)


def spread(
    rows: pd.DataFrame,
    value: str,
    index: str | list[str] = "model",
    columns: str = "dataset",
    *,
    labels: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """`value` as a grid with printed names. Unlike pandas' pivots, it keeps the order and the empty rows."""
    keys = [index] if isinstance(index, str) else index
    grid: dict[tuple, dict[str, Any]] = {}
    for row in rows.to_dict("records"):
        names = {key.replace("_", " ").capitalize(): _label(key, row[key], labels) for key in keys}
        line = grid.setdefault(tuple(row[key] for key in keys), dict(names))
        line[_label(columns, row[columns], labels)] = row.get(value)
    return pd.DataFrame(list(grid.values()))


def _label(key: str, value: Any, labels: Mapping[str, str] | None) -> str:
    return (labels or {}).get(value, model_label(value) if key == "model" else str(value))
