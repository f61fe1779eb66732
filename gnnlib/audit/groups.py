"""The groups into which rows are sliced: by a column, or by their degree and local homophily in a graph."""

import numpy as np
import scipy.sparse as sp

from gnnlib.audit.edges import Edges, match_edges
from gnnlib.audit.raw import RawPredictions
from gnnlib.errors import InputError
from gnnlib.files import labels
from gnnlib.files.tabular import Text, listed

MAX_GROUPS = 1000
MOST_NUMBERS = 20  # a column with more different numbers than this is cut into ranges
RANGES = 5
EMPTY, NO_NUMBER = "(empty)", "(no number)"
GRAPH_SLICES = ("degree", "homophily")


def column_groups(name: str, values: Text | np.ndarray, rows: np.ndarray, notes: list[str]) -> Text:
    """Return each row's group, with the groups in order. Numbers are cut at their quantiles over `rows`."""
    if isinstance(values, np.ndarray):
        notes.append(f"{name!r} has over {MOST_NUMBERS} different numbers, so it is cut at its quintiles.")
        return _ranges(values, rows)
    values = values.renamed(lambda text: labels.class_name(text) or EMPTY)
    names = labels.in_order(values.counts(rows))
    if len(names) > MAX_GROUPS:
        raise InputError(
            f"{name!r} has {len(names):,} different values ({listed(names, 3)}), past the limit of "
            f"{MAX_GROUPS:,} groups. Slice by a column with fewer."
        )
    if alike := labels.spelt_alike(names):
        notes.append(f"In {name!r}, {listed(alike)} look alike but are different groups.")
    return Text(values.lookup({group: index for index, group in enumerate(names)}), names)


def _ranges(values: np.ndarray, rows: np.ndarray) -> Text:
    known = np.sort(values[rows][~np.isnan(values[rows])])
    if not len(known):
        return Text(np.zeros(len(values), int), [NO_NUMBER])
    highs = np.unique(np.quantile(known, np.arange(1, RANGES + 1) / RANGES, method="lower"))
    lows = known[np.r_[0, np.searchsorted(known, highs[:-1], side="right")]]
    bounds = np.unique([lows, highs])
    # As few digits as keep the bounds apart, but every digit of a whole number.
    digits = next(d for d in range(3, 18) if len({f"{bound:.{d}g}" for bound in bounds}) == len(bounds))
    shown = {bound: f"{bound:.0f}" if abs(bound) >= 10**digits else f"{bound:.{digits}g}" for bound in bounds}
    names = [_span(shown[low], shown[high]) for low, high in zip(lows, highs, strict=True)]
    return Text(np.searchsorted(highs, values), [*names, NO_NUMBER])  # NaN sorts last


def _span(low: object, high: object) -> str:
    return f"{low}" if low == high else f"{low} to {high}"


def graph_groups(
    given: RawPredictions, edges: Edges, unknown: set[str], rows: np.ndarray, notes: list[str]
) -> dict[str, Text]:
    """Return each row's group by "degree" and by "homophily". Direction, repeats and loops are ignored."""
    node, (source, target) = match_edges(edges, given, notes)
    n_nodes = 1 + max(node.max(), source.max(initial=0), target.max(initial=0))
    source, target = source[source != target], target[source != target]
    ends = np.r_[source, target], np.r_[target, source]
    # The sparse matrix merges repeated edges.
    source, target = sp.csr_array((np.ones(len(ends[0]), bool), ends), shape=(n_nodes, n_nodes)).nonzero()

    y = _node_labels(given, node, n_nodes, unknown)
    degree = np.bincount(source, minlength=n_nodes)
    labelled = np.bincount(source[y[target] >= 0], minlength=n_nodes)
    alike = np.bincount(source[y[source] == y[target]], minlength=n_nodes)
    fifth = np.where(labelled > 0, np.minimum(RANGES * alike // np.maximum(labelled, 1), RANGES - 1), RANGES)
    shares = [f"{step / RANGES:.1f} to {(step + 1) / RANGES:.1f}" for step in range(RANGES)]
    highs = [0, *(2**power for power in range(int(degree.max()).bit_length() + 1))]
    degrees = [_span(min(high // 2 + 1, high), high) for high in highs]

    note = "A node's homophily is the share of its labelled neighbours that are in its own class."
    seen, neighbours = labelled[node[rows]].sum(), degree[node[rows]].sum()
    if seen < neighbours:
        note += f" Of the scored nodes' neighbours, {seen / neighbours:.1%} have a label in {given.source}."
    notes.append(note)
    return {
        "degree": Text(np.searchsorted(highs, degree)[node], degrees),
        "homophily": Text(fifth[node], [*shares, "no labelled neighbour"]),
    }


def _node_labels(given: RawPredictions, node: np.ndarray, n_nodes: int, unknown: set[str]) -> np.ndarray:
    """Return each node's class from all rows, scored or not, or -1 where none is known."""
    known = np.flatnonzero(given.label.lookup(dict.fromkeys(unknown, 0)) < 0)
    y = np.full(n_nodes, -1)
    y[node[known]] = given.label.codes[known]
    if len(clashes := known[y[node[known]] != given.label.codes[known]]):
        row = clashes[0]
        raise InputError(
            f"{given.where(row)}: the node has the label {given.label[row]!r} here and "
            f"{given.label.names[y[node[row]]]!r} on another row. Give each id one label."
        )
    return y
