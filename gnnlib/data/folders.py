"""Readers for the heterophilous-graphs, TU and OGB layouts. They write nothing and unpickle nothing.

Given `new`, the inputs of a trained model, each reads a graph for that model to predict, and needs no labels.
"""

import contextlib
import io
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlib.data.dataset import Dataset, from_arrays, one_hot
from gnnlib.data.inputs import Codes, Inputs, unlabelled
from gnnlib.errors import InputError
from gnnlib.files.tabular import listed
from gnnlib.molecules import ATOM_WIDTHS, BOND_WIDTHS

PYG_MASKS = ("train_mask", "val_mask", "test_mask")
PYG_KEYS = ("x", "edge_index", "y", "edge_weight", "edge_attr", *PYG_MASKS)


def read_npz(name: str, path: Path, new: Inputs | None = None) -> Dataset:
    """An .npz file in the heterophilous-graphs layout, or one whose arrays are named as in a PyG `Data`."""
    if not zipfile.is_zipfile(path):
        raise InputError("It is not an .npz archive. For a graph in CSV files, use --nodes and --edges.")
    needed, masks = ("node_features", "node_labels", "edges"), ("train_masks", "val_masks", "test_masks")
    with np.load(path) as file:
        if "edge_index" in file and "edges" not in file:
            return _from_pyg_names(name, file, new)
        if missing := [key for key in needed if key not in file and not (new and key == "node_labels")]:
            raise InputError(
                f"It lacks {', '.join(missing)}, which the heterophilous-graphs layout needs. "
                "The other layout that is read has x, edge_index and y."
            )
        arrays = {key: file[key] for key in needed + masks if key in file}
        notes = unused_note(file, arrays)
    x, edges = arrays["node_features"], arrays["edges"]
    if edges.ndim != 2 or 2 not in edges.shape:
        raise InputError(f"Its edges must have shape [edges, 2], not {list(edges.shape)}.")
    edges = edges.T if edges.shape[1] == 2 else edges
    edges = np.c_[edges, edges[::-1]]
    if new:
        dataset = unlabelled(new, name, x, edges)
    else:
        given = [arrays.get(key) for key in masks] if len(arrays) > len(needed) else None
        dataset = from_arrays(name, x, edges, arrays["node_labels"], masks=given)
    dataset.notes += notes
    return dataset


def _from_pyg_names(name: str, file: Any, new: Inputs | None) -> Dataset:
    if "y" not in file and not new:
        raise InputError("It has edge_index but lacks y, the class of each node.")
    if "batch" in file or "ptr" in file:
        raise InputError("It holds many graphs, but an .npz file is read as one. Give them as a TU folder.")
    edges = file["edge_index"]
    edges = edges.T if edges.ndim == 2 and len(edges) != 2 else edges
    masks = [file.get(key) for key in PYG_MASKS] if any(key in file for key in PYG_MASKS) else None
    edge_data = {key: file.get(key) for key in ("edge_weight", "edge_attr")}
    if new:
        count = len(file["y"]) if "y" in file else int(edges.max(initial=-1)) + 1
        dataset = unlabelled(new, name, file.get("x"), edges, edge_data=edge_data, num_nodes=count)
    else:
        dataset = from_arrays(name, file.get("x"), edges, file["y"], masks=masks, edge_data=edge_data)
    if "x" not in file:
        dataset.notes.append("There is no x, so each node gets its degree, one-hot.")
    dataset.notes += unused_note(file, PYG_KEYS)
    return dataset


def unused_note(given: Iterable[str], used: Iterable[str]) -> list[str]:
    """A note that names the arrays or files that are not used, if there are any."""
    used = set(used)
    unused = [name for name in given if name not in used]
    return [f"Not used: {listed(unused, 20)}."] if unused else []


def folder_notes(folder: Path, layout: str, level: str) -> list[str]:
    """A note on the files of features that `read_tu` or `read_ogb` leaves unread."""
    if layout == "ogb":
        unread = list(folder.glob("raw/edge-feat.csv.gz")) if level == "node" else []
    else:
        unread = list(folder.glob("*_graph_attributes.txt"))
        for of in ("node", "edge"):
            if any(folder.glob(f"*_{of}_labels.txt")):
                unread += folder.glob(f"*_{of}_attributes.txt")
    notes = unused_note((file.name for file in unread), ())
    if notes and layout == "tu":
        notes.append(
            "As in PyG's TUDataset, attributes are the features only where there is no file of labels."
        )
    return notes


def read_tu(name: str, folder: Path, new: Inputs | None = None) -> Dataset:
    """As PyG's `TUDataset`: one-hot node and edge labels, or attributes where there are no labels."""
    prefix = next(folder.glob("*_A.txt")).name.removesuffix("A.txt")
    known = new["tu_codes"] if new else {}
    notes: list[str] = []

    def table(part: str, dtype: type = np.int32) -> np.ndarray:
        return read_table(folder / f"{prefix}{part}.txt", dtype)

    def features(of: str) -> Any:
        if of in known:
            return _known_codes(table(f"{of}_labels"), known[of], of, notes)
        if (folder / f"{prefix}{of}_labels.txt").exists():
            codes = table(f"{of}_labels")
            return one_hot(codes - codes.min(axis=0), np.ptp(codes, axis=0) + 1)
        has_attributes = (folder / f"{prefix}{of}_attributes.txt").exists()
        return table(f"{of}_attributes", np.float32) if has_attributes else None

    owner = table("graph_indicator")[:, 0]
    if owner[0] != 1 or (np.diff(owner) < 0).any():
        raise InputError(f"{prefix}graph_indicator.txt must number the graphs from 1, in ascending order.")
    edges = table("A").T - 1
    if len(edges) != 2 or edges.min() < 0 or edges.max() >= len(owner):
        raise InputError(f"Each line of {prefix}A.txt must hold two node numbers from 1 to {len(owner):,}.")
    ptr = np.bincount(owner).cumsum()
    if new:
        dataset = unlabelled(new, name, features("node"), edges, ptr=ptr, edge_attr=features("edge"))
        dataset.notes += notes
        return dataset
    classes, y = np.unique(table("graph_labels")[:, 0], return_inverse=True)
    return from_arrays(
        name, features("node"), edges, y, classes=list(classes), ptr=ptr, edge_attr=features("edge")
    )


def tu_codes(folder: Path) -> dict[str, Codes]:
    """The codes of the node and edge labels that `read_tu` makes one-hot."""
    found = {}
    for of in ("node", "edge"):
        for path in folder.glob(f"*_{of}_labels.txt"):
            codes = read_table(path)
            found[of] = Codes(first=codes.min(axis=0).tolist(), count=(np.ptp(codes, axis=0) + 1).tolist())
    return found


def _known_codes(codes: np.ndarray, known: Codes, of: str, notes: list[str]) -> Any:
    """One-hot in the columns that training had. Any other code is in none of them."""
    if codes.shape[1] != len(known["first"]):
        raise InputError(
            f"Its {of} labels have {codes.shape[1]} columns, and the model reads {len(known['first'])}."
        )
    codes = codes - known["first"]
    seen = (codes >= 0) & (codes < known["count"])
    if not seen.all():
        notes.append(f"{(~seen).sum():,} of the {of} labels were not seen in training. They count as empty.")
    matrix = one_hot(np.where(seen, codes, 0), known["count"])
    matrix.data *= seen.ravel()
    return matrix


def read_ogb(name: str, folder: Path, new: Inputs | None = None) -> Dataset:
    """Through OGB's plain reader: its dataset classes prompt, and cannot read their own cache safely."""
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or ogb asks the network for updates
    from ogb.io.read_graph_raw import read_csv_graph_raw

    raw = folder / "raw"
    packed = (raw / "graph-label.csv.gz").exists()
    if new and not packed and not (raw / "node-label.csv.gz").exists():
        packed = new["level"] == "graph"
    counted = read_table(raw / "num-edge-list.csv.gz").sum()
    if counted != (found := len(read_table(raw / "edge.csv.gz"))):
        raise InputError(f"edge.csv.gz has {found:,} edges, but num-edge-list.csv.gz counts {counted:,}.")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        graphs = read_csv_graph_raw(str(raw), add_inverse_edge=packed)
    ptr = np.cumsum([0] + [graph["num_nodes"] for graph in graphs])
    edges = np.hstack([graph["edge_index"] + first for graph, first in zip(graphs, ptr, strict=False)])
    x, edge_attr = (
        None if graphs[0][key] is None else np.vstack([graph[key] for graph in graphs])
        for key in ("node_feat", "edge_feat")
    )
    packing = {"ptr": ptr, "edge_attr": embeddable(edge_attr, BOND_WIDTHS)} if packed else {}
    x = embeddable(x, ATOM_WIDTHS) if packed else x
    if new:
        return unlabelled(new, name, x, edges, num_nodes=int(ptr[-1]), **packing)
    y = read_table(raw / ("graph-label.csv.gz" if packed else "node-label.csv.gz"), np.float64)
    return from_arrays(name, x, edges, y, masks=ogb_masks(folder, len(y)), **packing)


def read_ogb_structure(name: str, folder: Path) -> Dataset:
    """The edges, labels and split of an OGB node dataset. Its features are not read, even if it has some."""
    y = read_table(folder / "raw/node-label.csv.gz", np.float64)
    return from_arrays(
        name, None, read_table(folder / "raw/edge.csv.gz").T, y, masks=ogb_masks(folder, len(y))
    )


def ogb_masks(folder: Path, n: int) -> list[np.ndarray] | None:
    """Train, validation and test masks `[n, splits]`, with a split for each folder in split/."""
    splits = sorted(path for path in folder.glob("split/*") if path.is_dir())
    masks = np.zeros((3, n, len(splits)), dtype=bool)
    for index, split in enumerate(splits):
        for mask, part in zip(masks, ("train", "valid", "test"), strict=True):
            items = read_table(split / f"{part}.csv.gz")[:, 0]
            if items.min() < 0 or items.max() >= n:
                raise InputError(f"split/{split.name}/{part}.csv.gz must hold numbers from 0 to {n - 1:,}.")
            mask[items, index] = True
    return list(masks) if splits else None


def embeddable(codes: np.ndarray | None, widths: tuple[int, ...]) -> Any:
    """One-hot if these are OGB's integer atom or bond features, and otherwise as they are."""
    if codes is None or codes.dtype.kind != "i" or codes.shape[1:] != (len(widths),):
        return codes
    return one_hot(codes, widths) if ((codes >= 0) & (codes < widths)).all() else codes


def read_table(path: Path, dtype: type = np.int32) -> np.ndarray:
    """Comma-separated numbers with no header."""
    if not path.is_file():
        raise InputError(f"{path.name} is missing from {path.parent}.")
    try:
        return pd.read_csv(path, header=None, dtype=dtype).to_numpy()
    except (ValueError, OverflowError, OSError, EOFError) as error:
        raise InputError(f"{path.name} is not a table of numbers ({str(error).strip()}).") from None
