"""The edges of the graph on which predictions were made, matched to the rows of those predictions."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnlib.audit.raw import RawPredictions
from gnnlib.errors import InputError
from gnnlib.files import labels, user_columns
from gnnlib.files.tabular import Text, listed, read_table

ENDS = ("source", "target")


@dataclass(frozen=True)
class Edges:
    ends: np.ndarray  # [2, edges], as positions in `names`
    names: list[str]
    has_every_node: bool  # a graph has all its nodes in order, but a list of edges lacks the isolated ones
    lacks_header: bool = False
    notes: list[str] = field(default_factory=list)


def read_edges(graph: Any, source: str | None = None, target: str | None = None) -> Edges:
    """Read a table of edges, a dataset, a PyG or networkx graph, an adjacency matrix or an `edge_index`."""
    if isinstance(graph, str | Path | pd.DataFrame):
        return _from_table(graph, source, target)
    if hasattr(graph, "nodes") and hasattr(graph, "adj"):
        position = {node: index for index, node in enumerate(graph.nodes)}
        ends = np.array([(position[u], position[v]) for u, v in graph.edges()], int).reshape(-1, 2).T
        return Edges(ends, list(map(str, position)), has_every_node=True)
    if sp.issparse(graph):
        return Edges(np.array(graph.nonzero()), _numbers(max(graph.shape)), has_every_node=True)

    given = getattr(graph, "edge_index", graph)
    ends = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    n_nodes = getattr(graph, "num_nodes", None)
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu" or (ends < 0).any():
        raise InputError(
            "`graph` must be a PyG Data, a networkx graph, a sparse adjacency matrix, a table of edges, or "
            "an edge_index of node numbers with the shape [2, edges]."
        )
    names = getattr(graph, "ids", None) or _numbers(max(n_nodes or 0, ends.max(initial=-1) + 1))
    return Edges(ends, names, has_every_node=n_nodes is not None)


def _numbers(count: int) -> list[str]:
    return list(map(str, range(count)))


def _from_table(graph: str | Path | pd.DataFrame, source: str | None, target: str | None) -> Edges:
    named = user_columns.Columns({"source": source, "target": target})
    table = read_table(
        graph,
        recognise=lambda header: all(named.candidates(end, header) for end in ENDS),
        needs=named.needs(ENDS),
        text=lambda header: [name for end in ENDS for name in named.candidates(end, header)],
        wanted=lambda name: False,
        unnamed=() if source or target else ENDS,
        called="The DataFrame of edges",
    )
    notes = list(table.notes)
    names = [named.find(end, table, notes) for end in ENDS]
    if names[0] == names[1]:
        raise InputError(f"The column {names[0]!r} cannot be both the source and the target.")
    if table.implied:
        notes.append("The edges have no header, so their first two columns are taken as their ends.")
    if unused := [name for name in table.header if name and name not in names]:
        notes.append(f"Columns of the edges that are not used: {listed(unused)}.")
    index: dict[str, int] = {}
    ends = []
    for end in filter(None, map(table.text, names)):
        if "" in end.names:
            row = np.argmax(end.codes == end.names.index(""))
            raise InputError(f"{table.where(row)}: an end of the edge is empty. Give it or remove the edge.")
        ends.append(end.lookup({name: index.setdefault(name, len(index)) for name in end.names}))
    return Edges(np.array(ends), list(index), has_every_node=False, lacks_header=table.implied, notes=notes)


def match_edges(edges: Edges, given: RawPredictions, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Number the nodes of the rows and of the edges together. Return each row's node, and the edges' ends."""
    notes += edges.notes
    if given.ids is None or given.ids.names == [""]:
        return np.arange(len(given.label.codes)), _rows_by_position(edges, given, notes)[edges.ends]
    ids = given.ids.names
    node = pd.Index(ids, dtype=object).get_indexer(pd.Index(edges.names, dtype=object))
    isolated = np.setdiff1d(np.arange(len(ids)), node)
    # A table that once held a NaN writes 7 as 7.0. That is still 7, though 007 is not.
    if len(unmatched := np.flatnonzero(node < 0)):
        spelt = {labels.class_name(name): index for index, name in enumerate(ids)}
        node[unmatched] = [spelt.get(labels.class_name(edges.names[end]), -1) for end in unmatched]
    strangers = [edges.names[end] for end in np.flatnonzero(node < 0)]
    if len(strangers) == len(node):
        raise InputError(
            f"No node of the graph ({listed(strangers, 3)}) is an id in {given.source} ({listed(ids, 3)})."
        )
    first: list[int] = edges.ends[:, 0].tolist() if edges.lacks_header else []
    words = [edges.names[end] for end in first if node[end] < 0 and (edges.ends == end).sum() == 1]
    if len(words) == 2 and not any(map(labels.is_number, words)):
        raise InputError(
            f"The edges begin with {listed(words)}, which are not ids. If that row is a header, name its "
            "columns with --source and --target."
        )
    padded = {ids[index].lstrip("0"): ids[index] for index in isolated}
    if alike := [name for name in strangers if name.lstrip("0") in padded]:
        raise InputError(
            f"The graph has the node {alike[0]!r}, and {given.source} the id "
            f"{padded[alike[0].lstrip('0')]!r}. Ids are text, so write them in the same way in both."
        )
    if strangers:
        notes.append(
            f"Nodes of the graph that have no row count as unlabelled neighbours: {listed(strangers, 3)}."
        )
    node[node < 0] = len(ids) + np.arange(len(strangers))
    return given.ids.codes, node[edges.ends]


def _rows_by_position(edges: Edges, given: RawPredictions, notes: list[str]) -> np.ndarray:
    """Return the row of each node, where there is a row for every node and no id."""
    n_rows = len(given.label.codes)
    numbers = Text(np.arange(len(edges.names)), edges.names).renamed(labels.class_name)
    row = numbers.lookup({name: position for position, name in enumerate(_numbers(n_rows))})
    one_run = all(column is None or len(column.names) == 1 for column in (given.model, given.run))
    if edges.has_every_node:
        # Nodes that are numbered, but stored in another order, could be meant either way.
        in_order = (row < 0).any() or (row == np.arange(len(row))).all()
        fits, row = len(row) == n_rows and in_order, np.arange(n_rows)
    else:
        fits = (row >= 0).all()
    if not (fits and one_run):
        raise InputError(
            f"The {n_rows:,} rows of {given.source} cannot be matched by position to the graph's "
            f"{len(edges.names):,} nodes ({listed(edges.names, 3)}). Give a table with an id column or, in "
            "Python, a row for every node in order, with mask= to pick those that count."
        )
    notes.append("With no ids, the first row is taken for the graph's first node, and so on.")
    return row
