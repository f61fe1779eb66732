"""A user's tables of nodes and edges as arrays, with what is wrong named by file and line."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnlib.data.splits import draw_roles
from gnnlib.errors import InputError
from gnnlib.files import labels
from gnnlib.files.tabular import MISSING, Table, Text, listed, plain, read_table

MAX_CATEGORIES = 1000
NOT_FEATURES = ("id", "label", "split")


@dataclass(frozen=True)
class GraphArrays:
    ids: list[str]
    x: np.ndarray | sp.csr_array | None
    edge_index: np.ndarray
    y: np.ndarray
    classes: list[str]
    masks: list[np.ndarray] | None
    notes: list[str]  # how the files were understood


def read_arrays(nodes: str | Path, edges: str | Path) -> GraphArrays:
    notes: list[str] = []
    table = _read(nodes, ("id", "label"), text=NOT_FEATURES, others=True)
    ids, label = table.text("id"), table.text("label")
    assert ids is not None and label is not None
    if "" in ids.names:
        raise InputError(f"{table.where(np.argmax(ids.codes == ids.names.index('')))}: the id is empty.")
    if len(ids.names) < len(table):
        row = pd.Index(ids.codes).duplicated().argmax()
        first = table.lines[np.argmax(ids.codes == ids.codes[row])]
        raise InputError(
            f"{table.where(row)}: the id {ids[row]!r} is repeated from line {first}. Give each node one row."
        )
    y, classes = _labels(table, label.renamed(labels.class_name), notes)
    masks = _masks(table, y, notes)
    x = _features(table, notes)
    # Names are numbered as they first appear, so with no repeats they are in the order of the rows.
    return GraphArrays(ids.names, x, _edges(edges, ids.names, table.path, notes), y, classes, masks, notes)


def _read(path: str | Path, needed: tuple[str, str], *, text: tuple[str, ...], others: bool) -> Table:
    return read_table(
        path,
        recognise=lambda names: set(needed) <= set(map(plain, names)),
        needs=f"the columns {needed[0]!r} and {needed[1]!r}",
        text=text,
        wanted=lambda name: others,
    )


def _labels(table: Table, label: Text, notes: list[str]) -> tuple[np.ndarray, list[str]]:
    unknown = labels.unknown_labels(label.names)
    counts = {name: count for name, count in label.counts().items() if name not in unknown}
    labels.check_classes(counts, sum(counts.values()), f"The label column of {table.path}")
    if len(counts) < 2:
        found = f"only {listed(counts)}" if counts else "no labels"
        raise InputError(f"{table.path} has {found}. Classification needs two classes or more.")
    classes = labels.in_order(counts)
    if len(classes) == 2:  # AUPRC is for class 1
        classes.sort(key=labels.positive_class(classes, counts).__eq__)
    if marks := sorted(unknown - {""}):
        notes.append(f"Labels written as {listed(marks)} count as unknown.")
    notes += labels.label_doubts(classes)
    return label.lookup({name: index for index, name in enumerate(classes)}), classes


def _masks(table: Table, y: np.ndarray, notes: list[str]) -> list[np.ndarray] | None:
    if (split := table.text("split")) is None or split.names == [""]:
        return None
    split = split.renamed(
        lambda name: "" if name.casefold() in {*MISSING, "unused"} else labels.split_name(name)
    )
    roles = np.where(y < 0, 0, split.lookup({"": 0, "train": 1, "val": 2, "test": 3}))
    if (roles < 0).any():
        row = np.argmax(roles < 0)
        raise InputError(
            f"{table.where(row)}: the split is {split[row]!r}. Use train, val or test, or leave it empty."
        )
    for role, part in [(1, "train"), (3, "test")]:
        if role not in roles:
            raise InputError(
                f"No labelled node of {table.path} has the split {part!r}. "
                "Mark some, or remove the split column to get seeded splits."
            )
    if 2 not in roles:
        held_out = draw_roles("stratified 60/20/20", np.where(roles == 1, y, -1), 0) == 2
        roles[held_out] = 2
        notes.append(
            f"No node is marked val, so a stratified fifth of the training nodes ({held_out.sum():,}) is."
        )
    return [roles == role for role in (1, 2, 3)]


def _features(table: Table, notes: list[str]) -> np.ndarray | sp.csr_array | None:
    numeric: dict[str, np.ndarray] = {}
    categorical: dict[str, sp.csr_array] = {}
    ignored = []
    for name, column in table.columns.items():
        if plain(name) in NOT_FEATURES:
            continue
        values = table.numbers(name)
        finite = np.isfinite(values)
        if isinstance(column, Text):
            blank = column.lookup({text: 0 for text in column.names if text.casefold() in MISSING}) == 0
        else:
            blank = np.isnan(values)
        if blank.all():
            ignored.append(f"{listed([name])} (empty)")
        elif plain(name) in ("index", "level0") and (np.diff(values) > 0).all():
            ignored.append(f"{listed([name])} (row numbers)")
        elif finite.all():
            numeric[name] = _scaled(values)
        elif not isinstance(column, Text) or 2 * finite.sum() >= (~blank).sum():
            fix = "Fill it in or remove the column; if these are categories, write them all as text."
            raise table.not_a_number(name, np.argmin(finite), fix)
        elif len(column.names) > min(MAX_CATEGORIES, max(20, len(table) / 2)):
            ignored.append(f"{listed([name])} ({len(column.names):,} different texts)")
        else:
            categorical[name] = _one_hot(column)
            if alike := labels.spelt_alike(column.names):
                notes.append(f"In {listed([name])}, {listed(alike)} look alike but are different categories.")
    if numeric:
        notes.append(f"Numeric features: {listed(numeric)}.")
    if categorical:
        notes.append(f"Categorical features, one-hot: {listed(categorical)}.")
    if ignored:
        notes.append(f"Left out of the features: {', '.join(ignored)}.")
    if not numeric and not categorical:
        notes.append("The nodes have no features, so each gets its degree, one-hot.")
        return None
    dense = np.column_stack([np.empty((len(table), 0), np.float32), *numeric.values()])
    return sp.hstack([sp.csr_array(dense), *categorical.values()], format="csr") if categorical else dense


def _scaled(values: np.ndarray) -> np.ndarray:
    """On a scale that a network can learn from, whatever the unit. No label is looked at."""
    values = values / (np.abs(values).max() or 1)
    # Flags keep their meaning, and word counts their zeros, which make products with them fast.
    if np.count_nonzero(values) > len(values) / 4 and not np.isin(values, (0, 1)).all():
        values = (values - values.mean()) / (values.std() or 1)
    return values.astype(np.float32)


def _one_hot(column: Text) -> sp.csr_array:
    """An empty cell is in no category."""
    names = sorted(set(column.names) - {""})
    codes = column.lookup({name: index for index, name in enumerate(names)})
    rows = np.flatnonzero(codes >= 0)
    return sp.csr_array((np.ones(len(rows), np.float32), (rows, codes[rows])), shape=(len(codes), len(names)))


def _edges(path: str | Path, ids: list[str], nodes: Path, notes: list[str]) -> np.ndarray:
    table = _read(path, ("source", "target"), text=("source", "target"), others=False)
    index = {name: position for position, name in enumerate(ids)}
    ends = [column for end in ("source", "target") if (column := table.text(end))]
    if strangers := {name for end in ends for name in end.names if name not in index}:
        # A table that once held a NaN writes 7 as 7.0. That is still 7, though 007 is not.
        spelt: dict[str, int] = {}
        for name, position in index.items():
            whole = labels.class_name(name)
            spelt[whole] = -1 if whole in spelt else position
        index |= {name: spelt.get(labels.class_name(name), -1) for name in strangers}
    edge_index = np.stack([end.lookup(index) for end in ends])
    if len(broken := np.flatnonzero((edge_index < 0).any(axis=0))):
        side = int(edge_index[0, broken[0]] >= 0)
        name = ends[side][broken[0]]
        padded = [known for known in ids if name and known.lstrip("0") == name.lstrip("0")]
        fix = f"Ids are text, so it is not {padded[0]!r}." if padded else "Add the node or remove the edge."
        more = f" {len(broken):,} edges have an unknown end." * (len(broken) > 1)
        raise InputError(
            f"{table.where(broken[0])}: the {('source', 'target')[side]} {name!r} is not an id in "
            f"{nodes}. {fix}{more}"
        )
    if unused := [name for name in table.header if name and name not in table.columns]:
        notes.append(f"Edges carry no weights or features, so these columns are not used: {listed(unused)}.")
    return edge_index
