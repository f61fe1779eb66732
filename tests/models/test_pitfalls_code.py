"""The released code's models against plain PyG ones with the same weights, in values and gradients."""

import importlib
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import graph_task, model_for, node_task, run, settings_for
from sklearn.metrics import f1_score
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, elu
from torch.testing import assert_close
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, global_add_pool, global_mean_pool
from torch_geometric.utils import add_self_loops

from gnnlib import metrics
from gnnlib.data.dataset import from_arrays, one_hot
from gnnlib.data.load import load_dataset
from gnnlib.errors import InputError
from gnnlib.molecules import ATOM_WIDTHS
from gnnlib.rebalancing import best_f1_threshold, class_loss

MODELS = ["gcn", "sage", "gat"]


class Twin:
    """Gives PyG's modules our weights, and remembers how each one's gradient maps to ours."""

    def __init__(self):
        self.pairs = []

    def share(self, theirs, ours, view=lambda weight: weight.T):
        theirs.data = view(ours.data).clone()
        self.pairs.append((theirs, ours, view))

    def linear(self, ours):
        theirs = nn.Linear(*ours.weight.shape)
        self.share(theirs.weight, ours.weight)
        if ours.bias is not None:  # otherwise theirs keeps a random bias, which batch norm must cancel
            self.share(theirs.bias, ours.bias, lambda bias: bias)
        return theirs

    def norm(self, finish):
        theirs = nn.BatchNorm1d(finish.width)
        for name in ("weight", "bias"):
            getattr(finish.norm, name).data.uniform_(0.5, 1.5)
            self.share(getattr(theirs, name), getattr(finish.norm, name), lambda vector: vector)
        return theirs

    def conv(self, name, ours, heads=1):
        if name == "sage":
            theirs = SAGEConv(*ours.own.weight.shape)
            self.share(theirs.lin_r.weight, ours.own.weight)
            self.share(theirs.lin_l.weight, ours.others.weight)
            return theirs
        d_in, d_out = ours.project.weight.shape
        theirs = GCNConv(d_in, d_out) if name == "gcn" else GATConv(d_in, d_out // heads, heads=heads)
        self.share(theirs.lin.weight, ours.project.weight)
        if name == "gat":
            self.share(theirs.att_dst, ours.scorer, lambda scorer: scorer[:, 0].reshape(1, heads, -1))
            self.share(theirs.att_src, ours.scorer, lambda scorer: scorer[:, 1].reshape(1, heads, -1))
        return theirs

    def check_gradients(self, model, our_loss, their_loss):
        assert_close(our_loss, their_loss)
        our_loss.backward()
        their_loss.backward()
        assert {id(ours) for _, ours, _ in self.pairs} == set(map(id, model.parameters()))
        for theirs, ours, view in self.pairs:
            assert_close(view(ours.grad), theirs.grad, rtol=1e-3, atol=1e-4)


def built(name, task, **options):
    torch.manual_seed(0)
    no_dropout = {"dropout": 0.0} | ({"attention_dropout": 0.0} if name == "gat" else {})
    return model_for(
        name, task, settings_for(name, task, "pitfalls-code", hidden=16, **no_dropout, **options)
    )


def plain_graph_model(twin, name, model, h, graph, pool):
    for block in model.blocks:
        wide = name == "gat" and block is not model.blocks[-1]
        z = twin.norm(block.finish)(twin.conv(name, block.conv, 8 if wide else 1)(h, graph.edge_index))
        if name != "gat":
            h = h + z.relu()
        elif wide:
            h = h + elu(z)
        else:
            h = z
    return twin.linear(model.head)(pool(h, graph.batch))


@pytest.mark.parametrize("name", MODELS)
def test_on_nodes(name):
    task, twin = node_task(), Twin()
    model = built(name, task, layers=3)
    h, edges = task.x.to_dense(), add_self_loops(task.graph.edge_index, num_nodes=task.graph.n)[0]
    for layer, finish in zip(model.layers, model.finishes, strict=True):
        conv = twin.conv(name, layer if name == "sage" else layer.conv)
        h = twin.norm(finish)(conv(h, edges) + twin.linear(layer.skip)(h)).relu()
    expected, logits = twin.linear(model.head)(h), model(task.x, task.graph)
    assert len(model.layers) == 3
    assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    twin.check_gradients(model, cross_entropy(logits, task.y), cross_entropy(expected, task.y))


@pytest.mark.parametrize(("layers", "readout"), [(1, "mean"), (3, "add")])
@pytest.mark.parametrize("name", MODELS)
def test_on_graphs(name, layers, readout):
    task, twin = graph_task(), Twin()
    model = built(name, task, layers=layers, readout=readout)
    h = twin.linear(model.stem)(task.x)
    assert (len(model.blocks), h.shape[1]) == ((max(layers, 2), 128) if name == "gat" else (layers, 16))
    pool = global_mean_pool if readout == "mean" else global_add_pool
    expected, logits = plain_graph_model(twin, name, model, h, task.graph, pool), model(task.x, task.graph)
    assert_close(logits, expected, rtol=1e-4, atol=1e-4)
    twin.check_gradients(model, cross_entropy(logits, task.y), cross_entropy(expected, task.y))


@pytest.mark.parametrize("name", MODELS)
def test_on_molecules_it_has_ogbs_embeddings_and_one_logit(name):
    sys.modules.setdefault("outdated", None)
    encoder = importlib.import_module("ogb.graphproppred.mol_encoder").AtomEncoder
    task, twin = graph_task(), Twin()
    codes = np.random.RandomState(0).randint(ATOM_WIDTHS, size=(task.graph.n, len(ATOM_WIDTHS)))
    task = replace(task, x=torch.tensor(one_hot(codes, ATOM_WIDTHS).toarray()))
    model = built(name, task, architecture="pitfalls-molecules")
    atoms = encoder(model.stem.weight.shape[1])
    for index, table in enumerate(atoms.atom_embedding_list):
        ours = model.stem.weight.split(ATOM_WIDTHS)[index]
        assert ours.abs().max().item() == pytest.approx(table.weight.abs().max().item(), rel=0.15)
        twin.share(table.weight, model.stem.weight, lambda weight, i=index: weight.split(ATOM_WIDTHS)[i])
    logit = plain_graph_model(twin, name, model, atoms(torch.tensor(codes)), task.graph, global_mean_pool)
    twin.check_gradients(
        model,
        cross_entropy(model(task.x, task.graph), task.y),
        binary_cross_entropy_with_logits(logit.squeeze(1), task.y.float()),
    )


def test_molecules_need_atom_features():
    with pytest.raises(InputError, match="needs OGB's atom features"):
        built("gcn", graph_task(), architecture="pitfalls-molecules")


def test_the_binary_loss_asks_each_logit_about_its_class():
    logits, labels = torch.tensor([[0.0, 2.0], [1.0, -1.0]]), torch.tensor([1, 1])
    right = torch.tensor([0.0, 2.0, -1.0, -1.0]).sigmoid()
    assert_close(class_loss("binary", torch.tensor([1, 1]))(logits, labels), -right.log().mean())


@pytest.mark.parametrize("seed", range(3))
def test_the_threshold_has_the_best_macro_f1_of_a_hundred(seed):
    rng = np.random.RandomState(seed)
    y = (rng.rand(80) < 0.2).astype(int)
    margin = rng.randn(80) + y - 2
    probability = 1 / (1 + np.exp(-margin))
    best = max(f1_score(y, probability > cut, average="macro") for cut in np.linspace(0.01, 0.99, 100))
    assert f1_score(y, margin > best_f1_threshold(y, margin), average="macro") == pytest.approx(best)


def test_that_threshold_moves_the_decisions_and_not_the_epoch():
    task = graph_task(48)
    plain, tuned = (
        run("gcn", task, "pitfalls-code", epochs=2, lr=1e-5, threshold=rule) for rule in ("none", "macro-f1")
    )
    for metric, result in plain.selected.items():
        assert tuned.selected[metric]["epoch"] == result["epoch"]
        assert tuned.selected[metric]["test"]["auroc"] == result["test"]["auroc"]
    before, after = (metrics.scores(each.selected["auroc"]["val"])["macro_f1"] for each in (plain, tuned))
    assert after > before
    decided = tuned.logits["auroc"][task.test].argmax(1)
    assert np.bincount(decided, minlength=2).tolist() == tuned.selected["auroc"]["test"]["predicted"]


def test_degrees_are_not_capped():
    star = np.stack([np.zeros(299, int), np.arange(1, 300)])
    data = from_arrays("stars", None, star, np.arange(12) % 2, ptr=np.r_[0, 300:312])
    x = data.for_run({"one_hot_degrees": True}).x
    assert (data.num_features, x.shape[1]) == (256, 300)
    assert x.argmax(1).tolist() == [299] + [1] * 299 + [0] * 11


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "first", "counts"),
    [
        ("cox2", [41, 320, 397], [[39, 7], [39, 7], [287, 88]]),
        ("collab", [1383, 1881, 4901], [[269, 77, 154], [264, 87, 149], [2067, 611, 1322]]),
    ],
)
def test_the_released_codes_one_split(name, first, counts):
    data = load_dataset(name).for_run({"graph_split": "pitfalls-code"})
    split = data.split(0)
    assert set(first) <= set(split.test.tolist())
    assert [data.y[part].bincount().tolist() for part in (split.test, split.val, split.train)] == counts
    assert data.split(2).checksum == split.checksum
