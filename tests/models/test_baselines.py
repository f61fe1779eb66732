"""The message-passing baselines against PyG's layers with copied weights, or their dense equations."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
import torch_geometric.nn as pyg
from scipy.sparse.csgraph import shortest_path
from torch.autograd import grad
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, elu, leaky_relu
from torch.testing import assert_close

from gnnlib import ops
from gnnlib.batches import Batch
from gnnlib.graph import Graph
from gnnlib.models import gat_variants
from gnnlib.models.base import build
from gnnlib.models.non_edges import non_edges
from gnnlib.models.registry import MODELS
from gnnlib.ops import pairwise
from gnnlib.sparse import Pattern

N, FEATURES, HIDDEN, CLASSES = 14, 5, 16, 3
CLOSE = {"atol": 1e-5, "rtol": 1e-5}  # a graph's normalised weights are float32
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["undirected", "directed"])
def graph(request):
    """Its last node is isolated."""
    torch.manual_seed(0)
    return Graph.from_edges(torch.randint(N - 1, (2, 28)), N, symmetrise=request.param == "undirected")


@pytest.fixture
def x(graph):
    return torch.randn(N, FEATURES, dtype=torch.float64)


def make(name, **changes):
    """In evaluation mode, and shaken so that no bias is zero."""
    entry = MODELS[name]
    model = build(entry, entry.options | {"hidden": HIDDEN} | changes, FEATURES, CLASSES).double().eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def given(layer, weights):
    """PyG's layer with these weights and no others."""
    layer.double().load_state_dict(
        {name: w.reshape(layer.state_dict()[name].shape) for name, w in weights.items()}
    )
    return layer


def normalised(matrix):
    matrix = torch.as_tensor(matrix, dtype=torch.float64)
    scale = matrix.sum(1).clamp(min=1) ** -0.5
    return scale[:, None] * matrix * scale


def assert_same(actual, expected, inputs, **tolerance):
    inputs, upstream = list(inputs), torch.randn_like(actual)
    assert_close(actual, expected, **tolerance)
    assert_close(grad(actual, inputs, upstream), grad(expected, inputs, upstream), **tolerance)


@pytest.mark.parametrize("path", ["kernels", "plain", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("filled", [0, 0.3])
@pytest.mark.parametrize(("heads", "width", "slope"), [(2, 3, 0.2), (4, 16, 0), (1, 83, -1)])
def test_pair_score(path, filled, heads, width, slope, monkeypatch):
    torch.manual_seed(0)
    if path == "plain":
        monkeypatch.setattr(pairwise, "compiled", lambda x: False)
    device = "cuda" if path == "cuda" else "cpu"
    allowed = torch.rand(20, 7) < filled
    inputs = target, source, weights = [
        torch.randn(*rows, heads * width, dtype=torch.float64).to(device).requires_grad_()
        for rows in ([20], [7], [])
    ]
    pattern = Pattern.from_scipy(sp.csr_array(allowed.numpy()), device)
    actual = pairwise.pair_score(pattern, target, source, weights, heads=heads, slope=slope)
    terms = weights * leaky_relu(target[:, None] + source, slope)
    assert_same(actual, terms.unflatten(2, (heads, width)).sum(3)[allowed], inputs)


@pytest.mark.parametrize(
    "shapes", [[(N - 1, 4), (N, 4), (4,)], [(N, 4), (N, 6), (4,)], [(N, 4), (N, 4), (2,)]]
)
def test_pair_score_refuses_shapes_that_would_be_read_out_of_bounds(graph, shapes):
    with pytest.raises(ValueError, match="Expected"):
        pairwise.pair_score(graph.looped, *map(torch.zeros, shapes), heads=2, slope=0.2)


def test_gatv2_matches_pyg(graph, x):
    def twin(layer, d_in, width, heads):
        weights = {"att": layer.scorer, "bias": layer.bias}
        for name, ours in (("lin_l", layer.source), ("lin_r", layer.target)):
            weights |= {f"{name}.weight": ours.weight.T, f"{name}.bias": ours.bias}
        return given(pyg.GATv2Conv(d_in, width, heads), weights)

    model, edges = make("gatv2"), graph.edge_index
    first, last = twin(model.layers[0], FEATURES, 2, 8), twin(model.head, HIDDEN, CLASSES, 1)
    assert_same(model(x.requires_grad_(), graph), last(elu(first(x, edges)), edges), [x])


def test_supergat_matches_pyg(graph, x):
    def twin(layer, d_in, width, concat):
        weights = {"lin.weight": layer.project.weight.T, "bias": layer.bias}
        weights |= {"att_r": layer.scorer[:, 0], "att_l": layer.scorer[:, 1]}
        return given(pyg.SuperGATConv(d_in, width, 8, concat, attention_type="MX"), weights).eval()

    model, edges = make("supergat"), graph.edge_index
    first, last = twin(model.layers[0], FEATURES, 2, True), twin(model.head, HIDDEN, CLASSES, False)
    assert_same(model(x.requires_grad_(), graph), last(elu(first(x, edges)), edges), [x])
    assert model.penalty == 0


@pytest.fixture
def negatives(monkeypatch):
    """The non-edges that SuperGAT has drawn, layer by layer."""
    drawn, draw = [], non_edges
    monkeypatch.setattr(gat_variants, "non_edges", lambda *args: drawn.append(draw(*args)) or drawn[-1])
    return drawn


def test_supergat_trains_every_layer_to_predict_edges(graph, x, negatives):
    model = make(
        "supergat", dropout=0, input_dropout=0, attention_dropout=0, edge_sample=1, edge_loss=3
    ).train()
    rows, labels, edges = torch.arange(N), torch.arange(N) % CLASSES, graph.looped
    actual = model.loss(Batch(x, graph, rows, labels), cross_entropy, 0)

    model.eval()
    expected, (first,) = cross_entropy(model(x, graph), labels), model.layers
    for z, absent in zip(
        [first.project(x), model.head.project(elu(first(x, graph)))], negatives, strict=True
    ):
        dots = z @ z.T / 8
        logits = torch.cat([dots[edges.rows, edges.cols], dots[absent.rows, absent.cols]])
        truth = (torch.arange(len(logits)) < len(edges)).double()
        expected = expected + 3 * binary_cross_entropy_with_logits(logits, truth)
        assert len(absent) == len(edges) // 2
    assert_same(actual, expected, model.parameters())


def test_supergat_draws_its_share_of_the_edges(graph, x, negatives):
    model = make("supergat", layers=1, edge_sample=0.25, negative_sample=2).train()
    for _ in range(100):
        model(x, graph)
    assert np.mean([len(absent) for absent in negatives]) == pytest.approx(len(graph.looped) / 2, rel=0.1)
    # Every prediction is now one half, so a loss over more or fewer pairs than it divides by would show.
    model(0 * x, graph)
    assert model.penalty.item() == pytest.approx(model.edge_loss * np.log(2))


def test_non_edges_are_uniform_over_exactly_the_missing_pairs(graph):
    missing = ~graph.within(1).toarray()
    drawn = non_edges(graph, 400 * int(missing.sum()))
    counts = drawn.scipy(np.ones(len(drawn))).toarray()
    assert not counts[~missing].any()
    assert 300 < counts[missing].min() <= counts.max() < 500


def test_a_complete_graph_has_no_non_edges(x):
    complete = Graph.from_edges(torch.ones(N, N).nonzero().T, N)
    assert len(non_edges(complete, 10)) == 0
    model = make("supergat").train()
    model(x, complete)
    model.penalty.backward()
    assert model.head.project.weight.grad.isfinite().all()


def test_non_edges_beyond_32_bit_pair_numbers():
    torch.manual_seed(0)
    drawn = non_edges(Graph.from_edges(np.array([[0], [99_999]]), 100_000), 1000)
    assert len(drawn) == 1000
    assert drawn.rows.float().mean() == pytest.approx(50_000, rel=0.1)


def test_gatedgcn_matches_pyg(graph, x):
    model = make("gatedgcn", layers=3)
    weights = {"weight": torch.stack([step.weight for step in model.steps])}
    for name, ours in (("ih", model.from_messages), ("hh", model.from_state)):
        weights |= {f"rnn.weight_{name}": ours.weight.T, f"rnn.bias_{name}": ours.bias}
    expected = model.head(given(pyg.GatedGraphConv(HIDDEN, 3), weights)(model.stem(x), graph.edge_index))
    assert_same(model(x, graph), expected, model.stem.parameters())


def test_appnp_matches_pyg(graph, x):
    model = make("appnp")
    expected = pyg.APPNP(K=10, alpha=0.1)(model.predict(x, graph), graph.edge_index)
    assert_same(model(x, graph), expected, model.parameters(), **CLOSE)


def test_gcnii_matches_pyg(graph, x):
    model = make("gcnii", layers=4, alpha=0.3, theta=1.5)
    h = start = model.stem(x).relu()
    for depth, weight in enumerate(model.weights, start=1):
        layer = given(pyg.GCN2Conv(HIDDEN, alpha=0.3, theta=1.5, layer=depth), {"weight1": weight})
        h = layer(h, start, graph.edge_index).relu()
    assert_same(model(x, graph), model.head(h), model.stem.parameters(), **CLOSE)


def test_gprgnn_weights_each_power(graph, x):
    model, walk = make("gprgnn"), normalised(graph.within(1).toarray())
    model.gamma.data[1::2] *= -1
    expected = sum(g * walk.matrix_power(k) for k, g in enumerate(model.gamma)) @ model.predict(x, graph)
    assert_same(model(x, graph), expected, model.parameters(), **CLOSE)


@pytest.mark.parametrize("teleport", [0.1, 1.0])
def test_gprgnn_starts_as_appnp(graph, x, teleport):
    entry = MODELS["gprgnn"]
    model = build(entry, entry.options | {"teleport": teleport}, FEATURES, CLASSES).double().eval()
    assert_close(model(x, graph), pyg.APPNP(10, teleport)(model.predict(x, graph), graph.edge_index), **CLOSE)


def test_gprgnn_decays_every_weight_but_gamma():
    model = make("gprgnn")
    before = {name: p.detach().clone() for name, p in model.named_parameters()}
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    torch.optim.Adam(model.parameter_groups(), weight_decay=0.1).step()
    assert [name for name, p in model.named_parameters() if torch.equal(p, before[name])] == ["gamma"]
    assert any(p is model.gamma for group in model.parameter_groups() for p in group["params"])


@pytest.mark.parametrize("hops", [2, 3])
@pytest.mark.parametrize("hop_norm", [True, False])
def test_mixhop_matches_pyg(graph, x, hops, hop_norm):
    def twin(layer, d_in, d_out):
        weights = {f"lins.{p}.weight": project.weight.T for p, project in enumerate(layer.powers)}
        return given(pyg.MixHopConv(d_in, d_out, list(range(hops + 1)), bias=False), weights)

    model, edges = make("mixhop", hops=hops, dropout=0, hop_norm=hop_norm).train(), graph.edge_index
    first, last = twin(model.layers[0], FEATURES, HIDDEN), twin(model.layers[1], (hops + 1) * HIDDEN, CLASSES)
    actual = model(x.requires_grad_(), graph)
    h, norm = first(x, edges), model.finishes[0].norm
    if hop_norm:
        h = torch.nn.functional.batch_norm(h, None, None, norm.weight, norm.bias, training=True)
    assert_same(actual, model.head(last(h.relu(), edges)), [x], **CLOSE)


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("training", [False, True])
def test_h2gcn_keeps_exact_rings_apart(graph, x, layers, training):
    model = make("h2gcn", layers=layers).train(training)
    distance = shortest_path(graph.adjacency, unweighted=True)
    rounds = [(x @ model.stem.weight).relu()]
    for _ in range(layers):
        rounds.append(torch.cat([normalised(distance == t) @ rounds[-1] for t in (1, 2)], dim=1))
    torch.manual_seed(1)
    expected = torch.cat([ops.dropout(r, 0.5, training) for r in rounds], dim=1) @ model.head.weight
    torch.manual_seed(1)
    assert_same(model(x, graph), expected, model.parameters(), **CLOSE)


def test_fagcn_sends_signed_messages_without_self_loops(graph, x):
    model, scale = make("fagcn", layers=3), normalised(graph.adjacency.toarray())
    h = start = model.stem(x).relu()
    for gate, bias in zip(model.gates, model.biases, strict=True):
        weights = scale * torch.tanh((h @ gate[:, 0])[:, None] + h @ gate[:, 1] + bias)
        h = 0.3 * start + weights @ h
    assert weights.min() < 0 < weights.max()
    assert_same(model(x, graph), model.head(h), model.parameters(), **CLOSE)
