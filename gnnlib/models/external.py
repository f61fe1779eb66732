"""A user's own module, wrapped so that the trainer can treat it as one of ours."""

from torch import Tensor, nn

from gnnlib.errors import InputError
from gnnlib.graph import Graph
from gnnlib.models.base import Model, read_out
from gnnlib.sparse import Features, Sparse


class External(Model):
    """A user's module, which takes dense features and PyG's `edge_index`."""

    def __init__(self, module: nn.Module, readout: str = "none") -> None:
        super().__init__()
        self.module, self.readout = module, readout
        self._dense: tuple[Sparse, Tensor] | None = None

    def forward(self, x: Features, graph: Graph) -> Tensor:
        if isinstance(x, Sparse):
            if self._dense is None or self._dense[0] is not x:
                self._dense = x, x.to_dense()
            x = self._dense[1]
        out = self.module(x, graph.edge_index)
        if not isinstance(out, Tensor) or out.ndim != 2 or len(out) != graph.n:
            found = tuple(out.shape) if isinstance(out, Tensor) else type(out).__name__
            raise InputError(
                f"{type(self.module).__name__} must return [{graph.n}, d_out] logits, not {found}."
            )
        return read_out(out, graph, self.readout)
