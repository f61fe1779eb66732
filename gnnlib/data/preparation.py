"""How the columns of a user's tables become features: fitted once, then applied to any table.

What is fitted is plain data that JSON can hold, so a saved model can keep it. No label is looked at.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, TypedDict

import numpy as np
import scipy.sparse as sp

from gnnlib.errors import InputError
from gnnlib.files.labels import spelt_alike
from gnnlib.files.tabular import Table, Text, listed, plain

MAX_CATEGORIES = 1000
ROW_NUMBERS = ("index", "level0")
EDGE_IDS = ("id", "edgeid", "key", *ROW_NUMBERS)
WEIGHTS = ("weight", "weights", "edgeweight", "w", "wt", "strength")
FLATTENING = 10  # far values are clipped if they make a column's standard deviation this many times larger
STRANGE = 1000  # a prepared value that no table of under a million rows can have had in training


class Number(TypedDict):
    """One feature: `(clip(value, low, high) / unit - mean) / std`, with `fill` for an empty cell."""

    name: str
    kind: Literal["number"]
    fill: float
    low: float | None  # None where nothing is clipped
    high: float | None
    unit: float
    mean: float
    std: float


class Category(TypedDict):
    """A feature for each category. An empty cell, or any other text, is in none of them."""

    name: str
    kind: Literal["category"]
    categories: list[str]


class EdgeColumn(TypedDict):
    """A column of `edge_attr`, or `edge_weight`: the value as it is, with `fill` for an empty cell."""

    name: str
    input: Literal["edge_weight", "edge_attr"]
    fill: float


class Preparation(TypedDict):
    """All that is needed to read a new graph as the training graph was read."""

    names: dict[str, str]  # the columns that held the id, the source and the target
    columns: list[Number | Category]  # in the order of the features
    max_degree: int | None  # with no columns, a node's degree is clipped to this and one-hot
    edge_columns: list[EdgeColumn]


def fit_columns(table: Table, names: Iterable[str], unused: dict[str, str]) -> list[Number | Category]:
    """The preparation of these columns. Those that give no feature are added to `unused`, with the reason."""
    numbers: list[Number] = []
    categories: list[Category] = []
    for name in names:
        column, values, blank = table.columns[name], table.numbers(name), table.blank(name)
        if blank.all():
            unused[name] = "empty"
        elif plain(name) in ROW_NUMBERS and (np.diff(values) > 0).all():
            unused[name] = "row numbers"
        elif not isinstance(column, Text) or 2 * np.isfinite(values).sum() >= (~blank).sum():
            _check_numbers(table, name, values, blank)
            numbers.append(_fit_number(name, values))
        elif len(column.names) > min(MAX_CATEGORIES, max(20, len(table) / 2)):
            unused[name] = f"{len(column.names):,} different texts"
        else:
            categories.append(Category(name=name, kind="category", categories=sorted({*column.names} - {""})))
    return [*numbers, *categories]


def _check_numbers(table: Table, name: str, values: np.ndarray, blank: np.ndarray) -> None:
    if (wrong := ~np.isfinite(values) & ~blank).any():
        fix = "Correct it, empty it or ignore the column; if these are categories, write them all as text."
        raise table.not_a_number(name, np.argmax(wrong), fix)


def _fit_number(name: str, values: np.ndarray) -> Number:
    """Put a column on a scale that a network can learn from, whatever its unit."""
    known = values[~np.isnan(values)]
    fill, (low, high) = float(np.median(known)), _bounds(known)
    values = _filled_and_clipped(values, fill, low, high)
    unit, mean, std = float(np.abs(values).max()) or 1.0, 0.0, 1.0
    values = values / unit
    # Flags keep their meaning, and word counts their zeros, which make products with them fast.
    if np.count_nonzero(values) > len(values) / 4 and not np.isin(values, (0, 1)).all():
        mean, std = float(values.mean()), float(values.std()) or 1.0
    return Number(name=name, kind="number", fill=fill, low=low, high=high, unit=unit, mean=mean, std=std)


def _bounds(values: np.ndarray) -> tuple[float | None, float | None]:
    """The range of the ordinary values, if a few far ones would flatten them to almost one point."""
    distinct = np.unique(
        values
    )  # so that a placeholder such as 999999999 counts once, however often it occurs
    if len(distinct) < 3:
        return None, None
    tail = max(1, len(distinct) // 20)
    inner = distinct[tail:-tail]
    reach = 10 * float(np.ptp(inner) or np.diff(distinct).min())
    ordinary = values[(values >= inner[0] - reach) & (values <= inner[-1] + reach)]
    low, high, unit = float(ordinary.min()), float(ordinary.max()), np.abs(values).max()
    flattened = (values / unit).std() > FLATTENING * (values.clip(low, high) / unit).std()
    few = len(values) - len(ordinary) <= max(1, len(values) / 10)
    return (low, high) if flattened and few else (None, None)


def _filled_and_clipped(values: np.ndarray, fill: float, low: float | None, high: float | None) -> np.ndarray:
    values = np.where(np.isnan(values), fill, values)
    return values if low is None else values.clip(low, high)


def fit_edge_columns(table: Table, names: Iterable[str], unused: dict[str, str]) -> list[EdgeColumn]:
    """The numeric ones of these columns. Few models read them, so any other is `unused`, not an error."""
    columns: list[EdgeColumn] = []
    for name in names:
        try:
            values, filled = table.numbers(name), ~table.blank(name)
        except InputError:
            unused[name] = "its commas may or may not be decimal"
            continue
        if not filled.any():
            unused[name] = "empty"
        elif plain(name) in EDGE_IDS:
            unused[name] = "ids"
        elif (wrong := filled & ~np.isfinite(values)).any():
            unused[name] = f"not a number in {table.unit} {table.lines[np.argmax(wrong)]}"
        else:
            taken = any(column["input"] == "edge_weight" for column in columns)
            weighs = not taken and plain(name.partition(":")[0]) in WEIGHTS  # Neo4j writes weight:float
            fill = float(np.median(values[filled]))
            columns.append(EdgeColumn(name=name, input="edge_weight" if weighs else "edge_attr", fill=fill))
    return columns


def describe(preparation: Preparation) -> list[str]:
    """Sentences that say what each column has become."""
    notes = []
    columns, edge_columns = preparation["columns"], preparation["edge_columns"]
    for kind, title in [("number", "Numeric features"), ("category", "Categorical features, one-hot")]:
        if names := [column["name"] for column in columns if column["kind"] == kind]:
            notes.append(f"{title}: {listed(names)}.")
    notes += [note for column in columns if column["kind"] == "category" for note in _doubts(column)]
    if not columns:
        notes.append("The nodes have no features, so each gets its degree, one-hot.")
    for target in ("edge_weight", "edge_attr"):
        if names := [column["name"] for column in edge_columns if column["input"] == target]:
            notes.append(f"The edges' {target}, not scaled: {listed(names)}.")
    return notes


def _doubts(column: Category) -> list[str]:
    """Categories that the user may not have meant as categories."""
    name, categories, doubts = listed([column["name"]]), column["categories"], []
    if alike := spelt_alike(categories):
        doubts.append(f"In {name}, {listed(alike)} look alike but are different categories.")
    if all(re.fullmatch(r"[+-]?\d[\d.,]*\s*[^\d\s.,]+", category) for category in categories):
        doubts.append(
            f"{name} is taken as categories ({listed(categories, 3)}). If they are numbers, drop their unit."
        )
    return doubts


def node_features(table: Table, columns: list[Number | Category], notes: list[str]) -> Any:
    """The features `[rows, features]`, sparse if any column is categorical, or None if there is no column.

    What had to be filled in, clipped or left in no category is added to `notes`.
    """
    if not columns:
        return None
    numbers = [column for column in columns if column["kind"] == "number"]
    dense = np.empty((len(table), len(numbers)), np.float32)
    for position, (column, values) in enumerate(zip(numbers, _numbers(table, numbers, notes), strict=True)):
        dense[:, position] = _scaled(table, column, values, notes)
    one_hot = [_one_hot(table, column, notes) for column in columns if column["kind"] == "category"]
    return sp.hstack([sp.csr_array(dense), *one_hot], format="csr") if one_hot else dense


def edge_data(table: Table, columns: list[EdgeColumn], notes: list[str]) -> dict[str, np.ndarray]:
    """`edge_weight` and `edge_attr`, where they have columns, each with a row for each row of the table."""
    parts: dict[str, list[np.ndarray]] = {}
    for column, values in zip(columns, _numbers(table, columns, notes), strict=True):
        parts.setdefault(column["input"], []).append(np.where(np.isnan(values), column["fill"], values))
    return {name: np.column_stack(values) for name, values in parts.items()}


def _numbers(table: Table, columns: list[Number] | list[EdgeColumn], notes: list[str]) -> list[np.ndarray]:
    """Each column's values, with NaN in its empty cells, which one note counts."""
    found, gaps = [], []
    for column in columns:
        name = column["name"]
        values, blank = table.numbers(name), table.blank(name)
        _check_numbers(table, name, values, blank)
        found.append(values)
        if blank.any():
            gaps.append(f"{blank.sum():,} in {listed([name])} with {column['fill']:g}")
    if gaps:
        more = f", and some in {len(gaps) - 10:,} more columns" if len(gaps) > 10 else ""
        notes.append(f"Empty cells are filled in with the column's median: {', '.join(gaps[:10])}{more}.")
    return found


def _scaled(table: Table, column: Number, values: np.ndarray, notes: list[str]) -> np.ndarray:
    name, low, high = listed([column["name"]]), column["low"], column["high"]
    bounded = _filled_and_clipped(values, column["fill"], low, high)
    if len(far := np.flatnonzero((bounded != values) & ~np.isnan(values))):
        notes.append(
            f"{name} is clipped to between {low:g} and {high:g}, since far values would flatten the others. "
            f"That changes {len(far):,} of them; the first is {values[far[0]]:g} "
            f"({table.unit} {table.lines[far[0]]})."
        )
    scaled = (bounded / column["unit"] - column["mean"]) / column["std"]
    if len(far := np.flatnonzero(np.abs(scaled) > STRANGE)):
        notes.append(
            f"{name} lies far outside its usual range in {len(far):,} of the rows; the first has "
            f"{values[far[0]]:g} ({table.unit} {table.lines[far[0]]}). Check its unit."
        )
    return scaled


def _one_hot(table: Table, column: Category, notes: list[str]) -> sp.csr_array:
    name, categories = column["name"], column["categories"]
    text = table.columns[name]
    assert isinstance(text, Text)
    index = {category: position for position, category in enumerate(categories)}
    if unseen := {value: count for value, count in text.counts().items() if value and value not in index}:
        notes.append(
            f"{listed([name])} has categories that were not seen in training, in {sum(unseen.values()):,} of "
            f"the rows: {listed(unseen)}. They count as empty."
        )
    codes = text.lookup(index)
    rows = np.flatnonzero(codes >= 0)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, codes[rows])), (len(codes), len(categories)))


def with_columns(table: Table, names: list[str]) -> Table:
    """The table with its columns spelt as in `names`, whatever their case, spaces or punctuation."""
    spare = {name: column for name, column in table.columns.items() if name not in names}
    found = {name: replace(table, columns=spare).find(name) for name in names if name not in table.columns}
    if missing := [name for name, own in found.items() if own is None]:
        raise InputError(
            f"{table.path} lacks {listed(missing, 20)}, which the model was trained with. "
            f"Its columns are {listed(table.header, 12)}."
        )
    spelling = {own: name for name, own in found.items()}
    columns = {spelling.get(own, own): column for own, column in table.columns.items()}
    return replace(table, header=[spelling.get(own, own) for own in table.header], columns=columns)
