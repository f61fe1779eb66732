"""The baseline for a graph network to beat: boosted trees on the features and their neighbours' means."""

import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import ThreadpoolController
from torch import Tensor

from gnnlib import ops
from gnnlib.batches import Batch, Loss
from gnnlib.graph import Graph
from gnnlib.models.base import Model, read_out
from gnnlib.sparse import Features, Sparse

UNSEEN = -30.0  # the logit of a class that has no training example
_THREADS = ThreadpoolController()


class BoostedTrees(Model):
    """scikit-learn's histogram gradient boosting on [X ‖ D^-1 A X], or on each graph's readout of that.

    All rounds are fitted at once. Epoch k shows the first k, so validation data choose how many are used.
    """

    reads_all_graphs = True

    def __init__(
        self, d_in: int, d_out: int, *, epochs: int, leaves: int, shrinkage: float, readout: str = "none"
    ) -> None:
        super().__init__()
        self.n_classes, self.readout, self.rounds = d_out, readout, 0
        self.trees = HistGradientBoostingClassifier(
            max_iter=epochs,
            max_leaf_nodes=leaves,
            learning_rate=shrinkage,
            l2_regularization=1.0,  # without it, the leaves of a very small class can explode
            early_stopping=False,
            random_state=0,
        )

    def prepare(self, x: Features, graph: Graph, train: Tensor, labels: Tensor, val: Tensor) -> None:
        own = x.to_dense() if isinstance(x, Sparse) else x
        table = read_out(torch.cat([own, ops.propagate(graph.mean, own)], dim=1), graph, self.readout)
        # The usual 20 rows in a leaf would leave a small training set without any split.
        self.trees.set_params(min_samples_leaf=min(20, 1 + len(train) // 20))
        with _THREADS.limit(limits=torch.get_num_threads(), user_api="openmp"):
            self.trees.fit(table[train].cpu().numpy(), labels.cpu().numpy())
        self._stages = self.trees.staged_decision_function(table.cpu().numpy())
        self._logits = table.new_full((len(table), self.n_classes), UNSEEN)

    def loss(self, batch: Batch, criterion: Loss, progress: float) -> Tensor:
        """Add the next round. Its loss is only recorded, since there is no weight to update."""
        with _THREADS.limit(limits=torch.get_num_threads(), user_api="openmp"):
            stage = torch.from_numpy(next(self._stages)).to(self._logits)
        if stage.ndim == 1:  # the margin between two classes
            stage = torch.stack([torch.zeros_like(stage), stage], dim=1)
        self._logits[:, self.trees.classes_] = stage[:, : len(self.trees.classes_)]
        self.rounds += 1
        return criterion(self._logits[batch.rows], batch.labels).requires_grad_()

    def forward(self, x: Features, graph: Graph) -> Tensor:
        """The logits of the graph that it was prepared with."""
        return self._logits

    def notes(self) -> dict[str, float]:
        return {"rounds": self.rounds}
