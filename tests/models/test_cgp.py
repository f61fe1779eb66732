"""The baselines in CGP's form, against their equations written out densely."""

import pytest
import torch
from graphs import model_for, node_task, settings_for
from torch.nn.functional import batch_norm
from torch.testing import assert_close

from gnnlib.graph import Graph

TASK = node_task()
X = TASK.x.to_dense()
# The recipe keeps the edges' direction, so the graph here has one.
GRAPH = Graph.from_edges(torch.randint(60, (2, 150), generator=torch.manual_seed(0)), 60, symmetrise=False)
LOOPED = torch.tensor(GRAPH.adjacency.toarray()) + torch.eye(60)
WALK = LOOPED / (LOOPED.sum(1)[:, None] * LOOPED.sum(1)).sqrt()


def built(name):
    torch.manual_seed(0)
    return model_for(name, TASK, settings_for(name, TASK, "gapformer-normalised"))


def test_the_mlp_has_batch_norm_and_no_activation():
    model = built("mlp")
    hidden = batch_norm(X @ model.steps[0].weight, None, None, training=True)
    assert_close(model(TASK.x, GRAPH), model.steps[-1](hidden), rtol=1e-4, atol=1e-4)


def test_h2gcn_classifies_two_rounds_of_the_looped_walk():
    model = built("h2gcn").eval()
    first = model.stem(X).relu()
    second = torch.cat([first, WALK @ first], 1)
    assert_close(model(TASK.x, GRAPH), model.head(torch.cat([first, second, WALK @ second], 1)))


def test_fagcn_has_one_layer_with_self_loops():
    model = built("fagcn")
    h = model.stem(X).relu()
    [(target, source)] = (h @ model.gates).transpose(1, 2)
    weights = (target[:, None] + source).tanh() * WALK
    assert_close(model(TASK.x, GRAPH), model.head(0.1 * h + weights @ h))


@pytest.mark.parametrize(("name", "dropped"), [("appnp", False), ("gprgnn", True)])
def test_input_dropout(name, dropped):
    model = built(name)
    x = X.clone().requires_grad_()
    model(x, GRAPH).square().sum().backward()
    assert ((x.grad == 0).float().mean() > 0.25) == dropped


def test_gprgnns_hop_weights_decay():
    model = built("gprgnn")
    [group] = model.parameter_groups()
    assert "weight_decay" not in group and any(p is model.gamma for p in group["params"])
