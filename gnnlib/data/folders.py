"""Readers for the heterophilous-graphs, TU and OGB layouts. They write nothing and unpickle nothing."""

import contextlib
import io
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlib.data.dataset import Dataset, from_arrays, one_hot
from gnnlib.errors import InputError
from gnnlib.molecules import ATOM_WIDTHS, BOND_WIDTHS


def read_heterophilous(name: str, path: Path) -> Dataset:
    if not zipfile.is_zipfile(path):
        raise InputError("It is not an .npz archive. For a graph in CSV files, use --nodes and --edges.")
    needed, masks = ("node_features", "node_labels", "edges"), ("train_masks", "val_masks", "test_masks")
    with np.load(path) as file:
        if missing := [key for key in needed if key not in file]:
            raise InputError(f"It lacks {', '.join(missing)}, which the heterophilous-graphs layout needs.")
        arrays = {key: file[key] for key in needed + masks if key in file}
    x, y, edges = (arrays[key] for key in needed)
    if edges.ndim != 2 or 2 not in edges.shape:
        raise InputError(f"Its edges must have shape [edges, 2], not {list(edges.shape)}.")
    edges = edges.T if edges.shape[1] == 2 else edges
    given = [arrays.get(key) for key in masks] if len(arrays) > len(needed) else None
    return _by_auroc(from_arrays(name, x, np.c_[edges, edges[::-1]], y, masks=given))


def read_tu(name: str, folder: Path) -> Dataset:
    """As PyG's `TUDataset`: one-hot node and edge labels, or attributes where there are no labels."""
    prefix = next(folder.glob("*_A.txt")).name.removesuffix("A.txt")

    def table(part: str, dtype: type = np.int32) -> np.ndarray:
        return read_table(folder / f"{prefix}{part}.txt", dtype)

    def features(of: str) -> Any:
        if (folder / f"{prefix}{of}_labels.txt").exists():
            codes = table(f"{of}_labels")
            return one_hot(codes - codes.min(axis=0), np.ptp(codes, axis=0) + 1)
        has_attributes = (folder / f"{prefix}{of}_attributes.txt").exists()
        return table(f"{of}_attributes", np.float32) if has_attributes else None

    owner = table("graph_indicator")[:, 0]
    if owner[0] != 1 or (np.diff(owner) < 0).any():
        raise InputError(f"{prefix}graph_indicator.txt must number the graphs from 1, in ascending order.")
    classes, y = np.unique(table("graph_labels")[:, 0], return_inverse=True)
    edges = table("A").T - 1
    if len(edges) != 2 or edges.min() < 0 or edges.max() >= len(owner):
        raise InputError(f"Each line of {prefix}A.txt must hold two node numbers from 1 to {len(owner):,}.")
    ptr = np.bincount(owner).cumsum()
    return from_arrays(
        name, features("node"), edges, y, classes=list(classes), ptr=ptr, edge_attr=features("edge")
    )


def read_ogb(name: str, folder: Path) -> Dataset:
    """Through OGB's plain reader: its dataset classes prompt, and cannot read their own cache safely."""
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or ogb asks the network for updates
    from ogb.io.read_graph_raw import read_csv_graph_raw

    raw = folder / "raw"
    packed = (raw / "graph-label.csv.gz").exists()
    y = read_table(raw / ("graph-label.csv.gz" if packed else "node-label.csv.gz"), np.float64)
    listed = read_table(raw / "num-edge-list.csv.gz").sum()
    if listed != (found := len(read_table(raw / "edge.csv.gz"))):
        raise InputError(f"edge.csv.gz has {found:,} edges, but num-edge-list.csv.gz counts {listed:,}.")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        graphs = read_csv_graph_raw(str(raw), add_inverse_edge=packed)
    ptr = np.cumsum([0] + [graph["num_nodes"] for graph in graphs])
    edges = np.hstack([graph["edge_index"] + first for graph, first in zip(graphs, ptr, strict=False)])
    x, edge_attr = (
        None if graphs[0][key] is None else np.vstack([graph[key] for graph in graphs])
        for key in ("node_feat", "edge_feat")
    )
    masks = ogb_masks(folder, len(y))
    if not packed:
        return _by_auroc(from_arrays(name, x, edges, y, masks=masks))
    x, edge_attr = embeddable(x, ATOM_WIDTHS), embeddable(edge_attr, BOND_WIDTHS)
    return _by_auroc(from_arrays(name, x, edges, y, masks=masks, ptr=ptr, edge_attr=edge_attr))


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


def _by_auroc(dataset: Dataset) -> Dataset:
    """Both collections report AUROC on their binary tasks."""
    dataset.metric = "auroc" if dataset.num_classes == 2 else "accuracy"
    return dataset
