"""A baseline with no weights and no features: training labels, spread along the edges."""

import torch
from torch import Tensor

from gnnlib import ops
from gnnlib.batches import Batch, Loss
from gnnlib.errors import InputError
from gnnlib.graph import Graph
from gnnlib.models.base import Model, take
from gnnlib.models.heterophily import ring
from gnnlib.sparse import Features

ALPHAS = (0.2, 0.5, 0.7, 0.9, 0.99)
PRIOR_WEIGHT = 1e-30  # so small that it decides only for a node that no label has reached


class LabelPropagation(Model):
    """Label spreading (Zhou et al., 2004, "Learning with Local and Global Consistency").

        Z_0 = Y,    Z_k+1 = min(1, α D^-1/2 A D^-1/2 Z_k + (1 - α) Y)

    Y holds the one-hot labels of the training nodes, and zeros elsewhere. The logits are log Z. A node that
    no label has reached gets the class shares of the training set.

    Nothing is learnt. Each epoch tries one candidate: every α of `ALPHAS` with one step, then with two steps,
    and so on. Choosing the epoch on validation data thus chooses both. A `steps` or `alpha` above 0 is fixed.

    Differs from the paper: the number of steps is chosen, where the paper iterates until Z converges.
    The cap at 1, as in PyG's `LabelPropagation`, keeps a hub from drowning out other neighbours.
    """

    by_rows = True
    why_not_new_graphs = "it has no weights, and only spreads the training labels along the edges"
    tried: Tensor

    def __init__(self, d_in: int, d_out: int, *, steps: int, alpha: float) -> None:
        super().__init__()
        self.n_classes, self.fixed_steps = d_out, steps
        self.alphas = (alpha,) if alpha else ALPHAS
        self.register_buffer("tried", torch.tensor(0))  # a buffer, so that the state names the candidate
        self._given: dict[str, Tensor] = {}
        self._known: Tensor | None = None
        self._latest: dict[float, tuple[int, Tensor]] = {}  # for each α: the steps taken, and their Z

    @property
    def candidate(self) -> tuple[int, float]:
        """The steps and the α of the latest epoch."""
        rounds, index = divmod(max(int(self.tried) - 1, 0), len(self.alphas))
        return self.fixed_steps or rounds + 1, self.alphas[index]

    def prepare(self, x: Features, graph: Graph, train: Tensor, labels: Tensor, val: Tensor) -> None:
        self._known = torch.zeros(graph.n, self.n_classes, device=graph.device)
        self._known[train, labels] = 1
        counts = self._known.sum(0).clamp(min=0.5)  # a class with no training node still needs a finite logit
        self._prior = PRIOR_WEIGHT * counts / counts.sum()
        self._latest, self._given = {}, {"nodes": train, "labels": labels}

    def graph_state(self) -> dict[str, Tensor]:
        return self._given

    def restore(self, state: dict[str, Tensor], x: Features, graph: Graph, is_training_graph: bool) -> None:
        self.prepare(x, graph, state["nodes"], state["labels"], val=torch.empty(0))

    def loss(self, batch: Batch, criterion: Loss, progress: float) -> Tensor:
        """Move on to the next candidate. Its loss is only recorded, since there is no weight to update."""
        self.tried += 1
        return criterion(self(batch.x, batch.graph, batch.rows), batch.labels).requires_grad_()

    def forward(self, x: Features, graph: Graph, rows: Tensor | None = None) -> Tensor:
        z = self._spread(graph, *self.candidate)
        return (take(z, rows) + self._prior).log()

    def _spread(self, graph: Graph, steps: int, alpha: float) -> Tensor:
        if self._known is None or len(self._known) != graph.n:
            raise InputError("Label propagation works only on the graph whose training labels it was given.")
        matrix = ring(graph, 1)
        taken, z = self._latest.get(alpha, (0, self._known))
        if taken > steps:
            taken, z = 0, self._known
        for _ in range(taken, steps):
            z = ops.propagate(matrix, z).mul_(alpha).add_(self._known, alpha=1 - alpha).clamp_(max=1)
        self._latest[alpha] = steps, z
        return z

    def notes(self) -> dict[str, float]:
        steps, alpha = self.candidate
        return {"steps": steps, "alpha": alpha}
