"""The numbers in the papers' dataset tables, computed from the data."""

from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from gnnlib.data.cache import data_root
from gnnlib.data.catalog import DATASETS
from gnnlib.data.checksums import checksum, matrix_checksum
from gnnlib.data.dataset import Dataset
from gnnlib.data.load import load_dataset
from gnnlib.data.sources import SOURCES
from gnnlib.errors import MissingDataError, match_name
from gnnlib.sparse import Sparse


def statistics(source: Any) -> dict[str, Any]:
    """Plain numbers about anything that `load_dataset` takes. Counts are totals over a dataset's graphs.

    `edges` counts directed edges as loaded, self-loops included, and `homophily` is the share of those
    whose ends have one label. `pairs` counts undirected edges between different nodes. Counts by split are
    those of split 0. Where an OGB dataset's labels and split are on disk without its graph, the result has
    what they tell, and `partial` is true.
    """
    try:
        dataset = load_dataset(source)
    except MissingDataError:
        if partial := _without_graph(match_name(source, DATASETS, "dataset")):
            return partial
        raise
    graph, split, y = dataset.graph(), dataset.split(0), dataset.y.numpy()
    x = dataset.features.scipy() if isinstance(dataset.features, Sparse) else dataset.features.numpy()
    parts = [part.numpy() for part in (split.train, split.val, split.test)]
    return {
        "name": dataset.name,
        "level": dataset.level,
        "partial": False,
        "graphs": graph.n_graphs,
        "nodes": graph.n,
        "edges": int(dataset.loaded.adjacency.nnz) + len(dataset.self_loops),
        "pairs": int(graph.adjacency.nnz) // 2,
        "self_loops": len(dataset.self_loops),
        "directed": not dataset.loaded.symmetric,
        "features": dataset.num_features,
        "homophily": _homophily(dataset) if dataset.level == "node" else None,
        "components": int(connected_components(graph.adjacency, connection="strong")[0]),
        "isolated_nodes": int((np.diff(graph.adjacency.indptr) == 0).sum()),
        "fixed_splits": dataset.fixed_splits,
        **_class_counts(y, dataset.num_classes, parts),
        # Equal for two datasets where one's features and labels are a copy of the other's.
        "nodes_checksum": checksum(matrix_checksum(x), y),
        "size": dataset.size(),
        "checksum": dataset.checksum,
    }


def _homophily(dataset: Dataset) -> float | None:
    edges, y = dataset.loaded.adjacency.tocoo(), dataset.y.numpy()
    first, second = (y[np.r_[end, dataset.self_loops]] for end in (edges.row, edges.col))
    known = (first >= 0) & (second >= 0)
    return float((first == second)[known].mean()) if known.any() else None


def _class_counts(y: np.ndarray, n_classes: int, parts: list[np.ndarray]) -> dict[str, Any]:
    keys = ("class_counts", "train_class_counts", "val_class_counts", "test_class_counts")
    counts = [np.bincount(y[items], minlength=n_classes).tolist() for items in (y >= 0, *parts)]
    return {"classes": n_classes, **dict(zip(keys, counts, strict=True))}


def _without_graph(name: str) -> dict[str, Any] | None:
    from gnnlib.data.folders import ogb_masks, read_table

    source = SOURCES[name]
    folder = data_root() / source.folder
    missing = {file for file in source.files if not (folder / file).is_file()}
    if DATASETS[name].level != "node" or not missing <= {"raw/edge.csv.gz", "raw/node-feat.csv.gz"}:
        return None
    y = read_table(folder / "raw/node-label.csv.gz")[:, 0]
    parts = [mask[:, 0] for mask in ogb_masks(folder, len(y)) or []]
    return {
        "name": name,
        "level": "node",
        "partial": True,
        "graphs": 1,
        "nodes": len(y),
        "edges": int(read_table(folder / "raw/num-edge-list.csv.gz").sum()),  # as OGB's own count has it
        "fixed_splits": DATASETS[name].fixed_splits,
        **_class_counts(y, DATASETS[name].n_classes, parts),
        "checksum": None,
    }
