"""Time one contender's epoch: a training step, an evaluation and its metrics. This runs in a worker."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from gnnlib import ops
from gnnlib.bench.pyg import Stack, Tuning, reference
from gnnlib.data.dataset import Dataset
from gnnlib.data.load import load_dataset
from gnnlib.models.registry import Settings
from gnnlib.ops.products import product
from gnnlib.runs.identity import identify, locate
from gnnlib.runs.spec import Run
from gnnlib.runs.workers.execute import train_run
from gnnlib.sparse import Sparse
from gnnlib.training import Task, Trainer, keep_freed_memory, tally

SECONDS = 1.0  # each contender is timed for about this long, and a node task for three epochs at least


class _Enough(Exception):
    pass


class Stopwatch:
    """Call it after each epoch; it raises when it has seen enough. The first epoch is a warm-up."""

    def __init__(self, least: int = 3, seconds: float = SECONDS) -> None:
        self.least, self.seconds = least, seconds
        self.ticks: list[float] = []

    def __call__(self, *_: Any) -> None:
        self.ticks.append(time.perf_counter())
        if len(self.ticks) > self.least and self.ticks[-1] - self.ticks[0] > self.seconds:
            raise _Enough

    def median(self, loop: Callable[[], Any]) -> float:
        try:
            while True:
                loop()
                self()
        except _Enough:
            return statistics.median(later - earlier for earlier, later in pairwise(self.ticks))


def ours(model: str, name: str, settings: Settings, threads: int) -> dict[str, float]:
    """Through the function that trains every run. The floor is for the products of its `Linear` layers."""
    dataset, watch = load_dataset(name), Stopwatch()
    run = Run(identify(model), locate(name), settings | {"epochs": 10**6}, seed=0)
    train = partial(train_run, run, dataset, threads=threads)
    seconds, flops = watch.median(lambda: train(on_epoch=watch)), []

    def count(layer: Any, inputs: tuple[Any, ...], _: Any) -> None:
        if isinstance(layer, ops.Linear) and not isinstance(x := inputs[0], Sparse):
            products = 2 + x.requires_grad if layer.training else 1
            flops.append(2 * products * len(x) * layer.weight.numel())

    with torch.nn.modules.module.register_module_forward_hook(count):
        train(stop_after=1)
    return {"gnnlib": seconds, "floor": sum(flops) / best_rate(threads), "gflops": best_rate(threads) / 1e9}


@cache
def best_rate(threads: int) -> float:
    """The most floating-point operations a second of any routine here, on shapes that suit it."""
    torch.set_num_threads(threads)
    rates = []
    for rows, width in ((1024, 128), (8192, 128), (2048, 512)):
        a, b = torch.randn(rows, width), torch.randn(width, width)
        for routine in (torch.mm, product):
            rates.append(2 * rows * width**2 / Stopwatch(seconds=0.1).median(partial(routine, a, b)))
    return max(rates)


def stock(model: str, name: str, settings: Settings, threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    dataset = load_dataset(name)
    if dataset.level == "graph":
        return {"stock": _stock_graphs(model, dataset, settings)}
    return {"stock": Stopwatch().median(_trainer(model, dataset, settings, Tuning()).epoch)}


def tuned(model: str, name: str, settings: Settings, threads: int, compile: bool) -> dict[str, Any]:
    """Try each tuning briefly, then time the best afresh, so that its figure is not a lucky draw."""
    torch.set_num_threads(threads)
    torch.compiler.reset()
    keep_freed_memory()  # gnnlib trains with this, so its rival gets it too
    dataset = load_dataset(name)

    @cache
    def trial(tuning: Tuning) -> tuple[float, Trainer]:
        trainer = _trainer(model, dataset, settings, tuning)
        return Stopwatch(least=2, seconds=0.2).median(trainer.epoch), trainer

    def best(*tunings: Tuning) -> Tuning:
        return min(tunings, key=lambda tuning: trial(tuning)[0])

    # The form of the features affects only the first product, so it can be chosen alone.
    base = Tuning(cached=True, fused_adam=True, csr=True)
    base = best(base, replace(base, sparse_features=True))
    winner = best(*(replace(base, csr=csr, compile=on) for csr in (True, False) for on in {False, compile}))
    return {"tuned": Stopwatch().median(trial(winner)[1].epoch), "tuning": str(winner)}


def _trainer(model: str, dataset: Dataset, settings: Settings, tuning: Tuning) -> Trainer:
    """PyG's model in our loop, so that both pay the same for selection and metrics."""
    graph, split, classes = dataset.graph(), dataset.split(0), dataset.num_classes
    if model == "gapformer":
        need = "laplacian", settings["encoding_size"]
        graph.encodings[need] = dataset.encoding(*need)
    torch.manual_seed(0)
    task = Task(dataset.x, graph, dataset.y, classes, split.train, split.val, split.test)
    trainer = Trainer(reference(model, dataset.x, graph, classes, settings, tuning), task, settings)
    for group in trainer.optimizer.param_groups:
        group["fused"] = tuning.fused_adam
    return trainer


def _stock_graphs(model: str, dataset: Dataset, settings: Settings) -> float:
    """One epoch over a `DataLoader`, after a few batches of warm-up. The test graphs are not read."""
    graph, split = dataset.graph(), dataset.split(0)
    ends = graph.adjacency.indptr[graph.ptr]

    def loader(graphs: torch.Tensor, shuffle: bool) -> DataLoader:
        items = []
        for g in graphs.tolist():
            edges = graph.edge_index[:, ends[g] : ends[g + 1]] - graph.ptr[g]
            items.append(Data(dataset.x[graph.ptr[g] : graph.ptr[g + 1]], edges, y=dataset.y[g]))
        return DataLoader(items, settings["batch_size"], shuffle=shuffle)

    torch.manual_seed(0)
    network = Stack(model, dataset.x, graph, dataset.num_classes, settings, Tuning())
    optimizer = torch.optim.Adam(network.parameters(), settings["lr"])

    def learn(batches: DataLoader) -> None:
        for batch in batches:
            optimizer.zero_grad()
            cross_entropy(network.classify(batch), batch.y).backward()
            optimizer.step()

    training, validation = loader(split.train, True), loader(split.val, False)
    learn(loader(split.train[:16], False))
    start = time.perf_counter()
    learn(training)
    network.eval()
    with torch.no_grad():
        tally(dataset.y[split.val].numpy(), np.concatenate([network.classify(batch) for batch in validation]))
    return time.perf_counter() - start
