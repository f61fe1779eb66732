"""The classes and the split in a user's table of nodes."""

import re
from collections.abc import Sequence

import numpy as np

from gnnlib.data.splits import draw_roles
from gnnlib.errors import InputError
from gnnlib.files import labels
from gnnlib.files.tabular import MISSING, Table, Text, listed, plain, tidy

ROLES = {"": 0, "train": 1, "val": 2, "test": 3}
_PART = f"({'|'.join(labels.SPLITS)})"
_MASK = re.compile(rf"(?:{_PART}masks?|(?:is|mask){_PART})(\d*)")


def read_labels(
    table: Table, label: Text, unknown: Sequence[str] | None, notes: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Each row's class, or -1, and the classes' names. `unknown` replaces the usual marks for no label."""
    label = label.renamed(labels.class_name)
    if unknown is None:
        marks = labels.unknown_labels(label.names)
    else:
        marks = {"", *(labels.class_name(tidy(text)) for text in unknown)}
    counts = {name: count for name, count in label.counts().items() if name not in marks}
    labels.check_classes(counts, sum(counts.values()), f"The label column of {table.path}")
    found = sorted(marks & {*label.names} - {""})
    if len(counts) < 2:
        held = f"only {listed(counts)}" if counts else "no labels"
        beside = f", since {listed(found)} means unknown (see --unknown)" if found else ""
        raise InputError(f"{table.path} has {held}{beside}. Classification needs two classes or more.")
    classes = labels.in_order(counts)
    if len(classes) == 2:  # AUPRC is for class 1
        classes.sort(key=labels.positive_class(classes, counts).__eq__)
    if found:
        notes.append(f"Labels written as {listed(found)} count as unknown. --unknown replaces this list.")
    if absent := sorted(marks - {*label.names, ""}):
        notes.append(f"No label is written as {listed(absent)}, which --unknown names.")
    notes += labels.label_doubts(classes)
    return label.lookup({name: index for index, name in enumerate(classes)}), classes


def mask_columns(table: Table, names: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The columns, such as `train_mask` or `test_mask_3`, that mark a split: for each, its split and part."""
    found = {
        name: (match[3], labels.SPLITS[match[1] or match[2]])
        for name in names
        if (match := _MASK.fullmatch(plain(name)))
    }
    # A bare `train` or `test` could be a feature, unless they are flags that never hold together.
    bare = {name: ("", labels.SPLITS[plain(name)]) for name in names if plain(name) in labels.SPLITS}
    if not found and {("", "train"), ("", "test")} <= {*bare.values()}:
        flags = np.array([_flags(table, name) for name in bare])
        if np.isin(flags, (0, 1)).all() and flags.sum(axis=0).max() == 1:
            return bare
    return found


def read_masks(
    table: Table, split: Text | None, masks: dict[str, tuple[str, str]], y: np.ndarray, notes: list[str]
) -> list[np.ndarray] | None:
    """Train, validation and test masks `[rows, splits]` from a split column or from mask columns, if any."""
    if split is not None:
        splits = [_roles_by_name(table, split, y)]
    elif masks:
        notes.append(f"The split is taken from {listed(masks)}.")
        splits = [
            _roles_by_mask(table, {name: part for name, (own, part) in masks.items() if own == number})
            for number in labels.in_order({number for number, _ in masks.values()})
        ]
    else:
        return None
    roles = np.column_stack([_completed(table, np.where(y < 0, 0, each), y, notes) for each in splits])
    return [roles == role for role in (1, 2, 3)]


def _roles_by_name(table: Table, split: Text, y: np.ndarray) -> np.ndarray:
    split = split.renamed(
        lambda name: "" if name.casefold() in {*MISSING, "unused"} else labels.split_name(name)
    )
    roles = split.lookup(ROLES)
    for row in np.flatnonzero((roles < 0) & (y >= 0))[:1]:
        raise InputError(
            f"{table.where(row)}: the split is {split[row]!r}. Use train, val or test, or leave it empty."
        )
    return roles


def _roles_by_mask(table: Table, parts: dict[str, str]) -> np.ndarray:
    roles = np.zeros(len(table), np.int64)
    for name, part in parts.items():
        flags = _flags(table, name)
        for row in np.flatnonzero(~np.isin(flags, (0, 1)))[:1]:
            raise InputError(
                f"{table.where(row)}: {name!r} marks the split, so it must be true or false, or 1 or 0. "
                "If it is something else, rename it or leave it out with --ignore."
            )
        for row in np.flatnonzero((flags == 1) & (roles > 0) & (roles != ROLES[part]))[:1]:
            raise InputError(
                f"{table.where(row)}: the node is marked both {list(ROLES)[roles[row]]} and {part}. "
                "Give it one role."
            )
        roles[flags == 1] = ROLES[part]
    return roles


def _flags(table: Table, name: str) -> np.ndarray:
    """A column as numbers, where yes is 1, and no or an empty cell is 0."""
    column, values = table.columns[name], np.where(table.blank(name), 0, table.numbers(name))
    if isinstance(column, Text):
        answers = column.renamed(str.casefold).lookup({"no": 0, "n": 0, "f": 0, "yes": 1, "y": 1, "t": 1})
        return np.where(answers >= 0, answers, values)
    return values


def _completed(table: Table, roles: np.ndarray, y: np.ndarray, notes: list[str]) -> np.ndarray:
    """The roles, with validation nodes taken from the training nodes if there are none."""
    for part in ("train", "test"):
        if ROLES[part] not in roles:
            raise InputError(
                f"No labelled node of {table.path} has the split {part!r}. "
                "Mark some, or leave out the split's columns with --ignore to get seeded splits."
            )
    if ROLES["val"] not in roles:
        held_out = draw_roles("stratified 60/20/20", np.where(roles == 1, y, -1), 0) == 2
        roles[held_out] = 2
        notes.append(
            f"No node is marked val, so a stratified fifth of the training nodes ({held_out.sum():,}) is."
        )
    return roles
