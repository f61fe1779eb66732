"""How much memory a run will need, estimated before it starts."""

from dataclasses import dataclass

from gnnlib.models.registry import Entry, Settings

PROCESS_BYTES = 500e6  # Python, torch and the compiled kernels


@dataclass(frozen=True)
class Size:
    """A dataset as memory sees it. Counts are totals over its graphs."""

    nodes: int
    edges: int  # both directions
    features: int
    stored_features: int  # the non-zeros, where features are sparse
    two_hop_pairs: int  # pairs of nodes within two hops; an upper bound will do
    graphs: int = 1
    pairs: int = 0  # the sum of each graph's nodes squared; 0 for a single graph


def estimate_bytes(entry: Entry, settings: Settings, size: Size) -> int:
    """The peak memory of one training run, to within a factor of about two."""
    hidden, layers, heads = settings.get("hidden", 64), settings.get("layers", 2), settings.get("heads", 1)
    # A batch can hold larger graphs than the average one.
    share = min(1, 2 * settings.get("batch_size", size.graphs) / size.graphs)
    pairs, degree, use = size.pairs or size.nodes**2, size.edges / size.nodes, entry.footprint
    per_layer = hidden * (use.node * size.nodes + use.edge * size.edges + use.wide_pair * pairs) + heads * (
        4 * size.edges + (use.pair + use.node_edge * degree) * pairs
    )
    ball = min(pairs, size.two_hop_pairs * (degree + 1) ** max(settings.get("hops", 2) - 2, 0))
    step = share * (layers * per_layer + use.ball * ball + use.table * pairs)
    weights = 4 * hidden * (3 * size.features + 8 * hidden * layers)  # with gradients and Adam's moments
    return int(PROCESS_BYTES + 4 * (step + weights + 5 * size.stored_features + 4 * size.edges))
