"""Each graph transformer against its equations, written densely, and the mechanism that defines it."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch import nn
from torch.nn.functional import cross_entropy, gelu, layer_norm, normalize
from torch.testing import assert_close

from gnnlib.batches import Batch
from gnnlib.errors import InputError
from gnnlib.graph import Graph
from gnnlib.models import ansgt, det, laplacian_transformers
from gnnlib.models.base import build
from gnnlib.models.registry import MODELS
from gnnlib.models.settings import resolve
from gnnlib.models.unimp import GatedAttention
from gnnlib.sparse import Sparse

N, WIDTH, HEADS = 30, 16, 4


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def graph():
    """A tangle of 26 nodes, a path of three, and an isolated node."""
    tangle = np.random.default_rng(0).integers(26, size=(2, 70))
    return Graph.from_edges(np.c_[tangle, [[26, 27], [27, 28]]], N)


@pytest.fixture
def x():
    return torch.rand(N, 12) * (torch.rand(N, 12) < 0.5)


def make(name, **changes):
    settings = resolve(MODELS[name], "node", {"hidden": WIDTH, "heads": HEADS} | changes)
    return build(MODELS[name], settings, 12, 3)


def shaken(model):
    """In evaluation mode, with weights large enough for every term to show."""
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.4)
    return model.double().eval()


def dense(graph):
    return torch.from_numpy(graph.adjacency.toarray())


def smoothing(weights):
    scale = weights.sum(1) ** -0.5
    return scale[:, None] * weights * scale


def a_hat(graph):
    return smoothing(dense(graph).double() + torch.eye(graph.n))


def products(q, k, heads=HEADS):
    q, k = q.unflatten(1, (heads, -1)), k.unflatten(1, (heads, -1))
    return torch.einsum("ihd,jhd->hij", q, k) / q.shape[2] ** 0.5


def mix(weights, v, epsilon=1e-30):
    weights = weights / (weights.sum(2, keepdim=True) + epsilon)
    return torch.einsum("hij,jhd->ihd", weights, v.unflatten(1, (len(weights), -1))).flatten(1)


def norm(finish, h):
    return layer_norm(h, h.shape[1:], finish.norm.weight, finish.norm.bias)


def pre_norm(block, h, bias=0):
    z = norm(block.before_attention, h)
    weights, v = (products(block.query(z), block.key(z)) + bias).softmax(2), block.value(z)
    h = h + block.out(mix(weights, v))
    return h + block.narrow(gelu(block.widen(norm(block.before_feed, h)))), weights, v


def assert_same(actual, expected, module):
    """Values and gradients. Constants such as Â are stored as float32, which sets the tolerance."""
    assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    upstream, parameters = torch.randn_like(actual), list(module.parameters())
    gradients = (torch.autograd.grad(out, parameters, upstream) for out in (actual, expected))
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_full_gt_attends_to_every_node_with_clamped_scores(graph):
    layer, h = shaken(laplacian_transformers.FullAttention(WIDTH, HEADS)), torch.randn(N, WIDTH).double()
    scores = products(layer.query(h), layer.key(h))
    assert scores.abs().max() > 5
    assert_same(layer(h, graph), mix(scores.clamp(-5, 5).exp(), layer.value(h)), layer)


def test_gt_adds_its_encoding_and_normalises_after_each_residual(graph, x):
    model, x = shaken(make("gt-full", encoding_size=4)), x.double()
    positions = graph.encodings["laplacian", 4] = graph.encoding("laplacian", 4).double()
    h = model.embed.features(x) + model.embed.positions(positions)
    for block in model.blocks:
        h = norm(block.after_attention, h + block.out(block.attention(h, graph)))
        h = norm(block.after_feed, h + block.narrow(block.widen(h).relu()))
    assert_same(model(x, graph), model.head(h), model)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("symmetrise", [False, True])
def test_sparse_gt_has_clamped_neighbour_attention_batch_norm_and_a_tapering_head(
    training, symmetrise, x, monkeypatch
):
    monkeypatch.setattr(laplacian_transformers, "flip_signs", lambda vectors, training: vectors)
    edges = np.random.default_rng(0).integers(26, size=(2, 70))  # the last four nodes are isolated
    graph = Graph.from_edges(edges, N, symmetrise=symmetrise)
    model, x = shaken(make("gt-sparse", layers=2, dropout=0, encoding_size=4)), 3 * x.double()
    positions = graph.encodings["laplacian", 4] = graph.encoding("laplacian", 4).double()
    model.train()(x, graph)  # moves the running statistics from their neutral start

    def batch_norm(bn, z):
        mean, variance = (
            (z.mean(0), z.var(0, correction=0)) if training else (bn.running_mean, bn.running_var)
        )
        return (z - mean) / (variance + 1e-5).sqrt() * bn.weight + bn.bias

    h, clamped = model.embed.features(x) + model.embed.positions(positions), 0
    for block in model.blocks:
        scores = products(block.attention.query(h), block.attention.key(h))
        clamped += (scores.abs() * dense(graph) > 5).sum()
        heard = mix(scores.clamp(-5, 5).exp() * dense(graph), block.attention.value(h))
        h = batch_norm(block.after_attention.norm, h + block.out(heard))
        h = batch_norm(block.after_feed.norm, h + block.narrow(block.widen(h).relu()))
    half, quarter, last = model.head[::2]
    expected = last(quarter(half(h).relu()).relu())
    assert clamped > 0 and (half.weight.shape, last.weight.shape) == ((16, 8), (4, 3))

    actual, upstream, parameters = model.train(training)(x, graph), torch.randn(N, 3), [*model.parameters()]
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(out, parameters, upstream) for out in (actual, expected)))


@pytest.mark.parametrize("name", ["gt-sparse", "gt-full", "san", "litegt"])
def test_eigenvectors_are_read_and_their_signs_flip_only_in_training(name, graph, x):
    embed = make(name).embed
    assert not torch.equal(embed(x, graph), embed(x, graph))
    assert torch.equal(embed.eval()(x, graph), embed(x, graph))


@pytest.mark.parametrize("gamma", [0, 0.1])
def test_san_weighs_edges_and_other_pairs_separately(gamma, graph):
    layer, h = (
        shaken(laplacian_transformers.SpectralAttention(WIDTH, HEADS, gamma)),
        torch.randn(N, WIDTH).double(),
    )

    def weights(kind):
        return products(kind.query(h) * kind.project(kind.embedding), kind.key(h)).clamp(-5, 5).exp()

    total = weights(layer.edges) * dense(graph)
    if gamma:
        total = (total + gamma * weights(layer.others) * ~(dense(graph) | torch.eye(N).bool())) / (1 + gamma)
    assert_same(layer(h, graph), mix(total, layer.value(h), 1e-6 if gamma else 1e-30), layer)


def test_only_full_san_hears_another_component(graph, x):
    moved = x + (torch.arange(N) == N - 1)[:, None]
    for name, hears in (("san", False), ("san-full", True)):
        model = make(name).eval()
        assert torch.equal(model(x, graph)[0], model(moved, graph)[0]) != hears


def test_san_encoding_is_a_transformer_over_each_nodes_eigenpairs(graph, x):
    encoding = shaken(laplacian_transformers.LearnedEncoding(12, 32, 5))
    vectors, values, present = laplacian_transformers.eigenpairs(graph, 5)
    assert present.sum(1).tolist() == [5] * 26 + [3] * 3 + [1]
    assert_close(values[26], torch.tensor([0.0, 1, 2, 0, 0]))
    assert_close(vectors[27].abs(), torch.tensor([0.5, 0, 0.5, 0, 0]).sqrt())
    expected = []
    for pairs, real in zip(torch.stack([vectors, values], 2).double(), present, strict=True):
        z = encoding.token(pairs[real])
        weights = products(encoding.query(z), encoding.key(z)).softmax(2)
        z = norm(encoding.after_attention, z + encoding.out(mix(weights, encoding.value(z))))
        expected.append(norm(encoding.after_feed, z + encoding.feed(z)).sum(0) / 5)
    expected = torch.cat([encoding.features(x.double()), torch.stack(expected)], 1)
    assert_same(encoding(x.double(), graph), expected, encoding)


def test_litegt_has_jaccard_heads_and_few_nodes_that_attend():
    n = 160
    graph = Graph.from_edges(np.random.default_rng(1).integers(60, size=(2, 130)), n)
    edges = dense(graph).double()
    degree, shared = edges.sum(1), edges @ edges.T
    jaccard = edges * shared / (degree[:, None] + degree - shared).clamp(min=1)
    jaccard = edges * (jaccard / (jaccard.sum(1, keepdim=True) + 1e-6) + 1e-6)
    importance = (jaccard.amax(1) - jaccard.sum(1) / degree - degree.log()).masked_fill(degree < 2, -99)
    chosen = importance.round(decimals=9).argsort(descending=True, stable=True)[:3]

    layer, h = shaken(laplacian_transformers.LiteAttention(WIDTH, HEADS)), torch.randn(n, WIDTH).double()
    attends = torch.isin(torch.arange(n), chosen)[:, None]
    weights = (products(layer.query(h), layer.key(h), 2).clamp(-5, 5) * attends).exp() * edges
    expected = torch.cat([mix(weights, layer.value(h)), mix(jaccard[None], layer.overlap_value(h))], 1)
    assert_same(layer(h, graph), expected, layer)


@pytest.mark.parametrize("layers", [1, 2])
def test_graphormer_adds_degrees_and_biases_by_distance(layers, x):
    graph = Graph.from_edges(np.array([range(25), range(1, 26)]), N, symmetrise=False)
    steps = torch.arange(N)[:, None] - torch.arange(N)
    joined = (steps == 0) | (steps > 0) & (torch.arange(N) < 26)[:, None]
    buckets = torch.where(joined, steps.clamp(max=19), 20)
    model, x, rows = shaken(make("graphormer", layers=layers)), x.double(), torch.tensor([29, 3, 24])
    h = model.features(x) + model.in_degree(dense(graph).sum(1)) + model.out_degree(dense(graph).sum(0))
    for block in model.blocks:
        h = pre_norm(block, h, model.distance_bias[:, buckets])[0]
    with torch.no_grad():
        assert_close(model(x, graph), model.head(h))
    assert_same(model(x, graph, rows), model.head(h)[rows], model)


@pytest.mark.parametrize("average", [False, True])
def test_unimp_layer_is_pygs_gated_transformer(average, graph):
    from torch_geometric.nn import TransformerConv

    ours = GatedAttention(WIDTH, 3, HEADS, average=average)
    theirs = TransformerConv(WIDTH, 3, HEADS, concat=not average, beta=True)
    names = {"query": "query", "key": "key", "value": "value", "own": "skip", "gate": "beta"}
    for name, other in names.items():
        source, target = getattr(ours, name), getattr(theirs, f"lin_{other}")
        target.weight.data = source.weight.data.T
        if source.bias is not None:
            target.bias.data = source.bias.data
    h, looped = torch.randn(N, WIDTH), torch.stack([graph.looped.cols, graph.looped.rows])
    assert_close(ours(h, graph), theirs(h, looped))


def test_unimp_never_scores_a_node_on_a_label_that_it_was_shown(graph, x):
    model, rows, labels = make("unimp"), torch.arange(16), torch.arange(16) % 3

    def scored_logits(labels, seed=0):
        torch.manual_seed(seed)
        model.prepare(x, graph, rows, labels, rows + 14)
        return model.loss(
            Batch(x, graph, rows, labels), lambda logits, y: torch.cat([logits, y[:, None]], 1), 0
        )

    before, shown, scored = scored_logits(labels), set(), set()
    for node in range(16):
        after = scored_logits((labels + (rows == node)) % 3)
        if not torch.equal(after[:, :3], before[:, :3]):
            shown.add(node)
        if not torch.equal(after[:, 3], before[:, 3]):
            scored.add(node)
    assert len(scored) == 6 and shown == set(range(16)) - scored
    assert not torch.equal(scored_logits(labels, seed=1)[:, 3], before[:, 3])


def test_unimp_passes_every_training_label_on_in_evaluation(graph, x):
    model, rows = make("unimp").eval(), torch.tensor([26, 28])
    found = []
    for labels in ([0, 0], [1, 0], [0, 1]):
        model.prepare(x, graph, rows, torch.tensor(labels), torch.tensor([27]))
        found.append(model(x, graph)[27])
    assert len(torch.stack(found).unique(dim=0)) == 3


@pytest.mark.parametrize("search", [det.most_similar, det._search_plainly])
@pytest.mark.parametrize(("n", "count"), [(1, 0), (3, 2), (150, 7)])
def test_det_search_is_exact_and_gives_ties_to_the_first(search, n, count):
    h, weights = torch.randint(4, (n, 5)).float(), torch.tensor([-2.0, -1, 1, -3, -1])
    scores = ((h[:, None] - h).abs() @ weights).fill_diagonal_(-torch.inf)
    assert torch.equal(search(h, weights, count), scores.argsort(descending=True, stable=True)[:, :count])


def test_det_mixes_neighbours_with_the_most_similar_nodes(graph, x):
    model, x = shaken(make("det", similar=4, tau=0.15)), x.double()
    h = norm(model.start, model.features(x))
    f = ((h[:, None] - h).abs() @ model.scorer + model.offset).sigmoid() * (1 - torch.eye(N))
    f = f * (f >= f.topk(4).values[:, -1:])
    for layer in model.layers:
        weights = products(layer.query(h), layer.key(h)).exp() * (a_hat(graph) > 0)
        z = 0.15 * mix(weights, layer.value(h)) + 0.85 * mix(f[None], layer.semantic_value(h))
        h = norm(layer.after_attention, h + layer.out(z))
        h = norm(layer.after_feed, h + layer.feed(h))
    assert_same(model(x, graph), model.head(h), model)


def test_det_edge_loss_draws_neighbours_into_the_refreshed_lists(graph, x):
    model = make("det", similar=3, refresh=20)
    optimizer, lists = torch.optim.Adam(model.parameters(), lr=0.05), []
    for _ in range(61):
        model(x, graph)
        lists.append(model._found[1].cols.view(N, 3))
        optimizer.zero_grad()
        model.penalty.backward()
        optimizer.step()
    assert [step for step in range(1, 61) if not torch.equal(lists[step], lists[step - 1])] == [20, 40, 60]
    first, last = (dense(graph).gather(1, found).float().mean() for found in (lists[0], lists[-1]))
    assert last > 2 * first


def test_nagphormer_reads_each_node_as_a_sequence_of_hops(graph, x):
    model, rows = shaken(make("nagphormer", layers=2, encoding_size=4)), [29, 0, 27]
    positions = graph.encodings["laplacian", 4] = graph.encoding("laplacian", 4).double()
    hops = [a_hat(graph).matrix_power(k) @ torch.cat([x, positions], 1) for k in range(4)]
    tokens = torch.stack(hops, 1) @ torch.cat([model.features.weight, model.positions.weight]) + model.bias
    expected = []
    for z in tokens[rows]:
        for block in model.blocks:
            z = pre_norm(block, z)[0]
        z = norm(model.norm, z)
        expected.append(z[0] + model.scorer(z[1:]).softmax(0).T[0] @ z[1:])
    actual = model(Sparse.from_scipy(sp.csr_array(x.numpy())), graph, torch.tensor(rows))
    assert_same(actual, model.head(torch.stack(expected)), model)


def heuristics(graph, x):
    step, unit = a_hat(graph), normalize(x.double())
    four = torch.stack([(torch.eye(N) - 0.85 * step).inverse(), step, step @ step, unit @ unit.T])
    return normalize(four.clamp(min=0) * (1 - torch.eye(N)), p=1, dim=2)


def read_sequence(model, graph, x, tokens):
    """ANS-GT on one sequence, with its padding left out: the logits, and each sample's significance."""
    nodes, cluster = tokens[tokens < N], torch.from_numpy(ansgt.clusters(graph.adjacency))
    members = torch.eye(cluster.max() + 1).double()[cluster]
    coarse = smoothing(members.T @ (a_hat(graph) > 0).double() @ members)
    pooled = x[cluster == cluster[nodes[0]]].mean(0, keepdim=True)
    h = torch.cat([model.features(torch.cat([x[nodes], pooled])), model.global_token])
    near, owners = torch.zeros(len(h), len(h), 7).double(), cluster[torch.cat([nodes, nodes[:1]])]
    for k in range(6):
        near[:-1, :-1, k] = coarse.matrix_power(k + 1)[owners][:, owners]
        near[:-2, :-2, k] = a_hat(graph).matrix_power(k + 1)[nodes][:, nodes]
    near[-1, :, 6] = near[:, -1, 6] = 1
    for block, proximity in zip(model.blocks, model.proximity, strict=True):
        h, weights, v = pre_norm(block, h, (near @ proximity).permute(2, 0, 1))
    significance = (weights[:, 0].T * v.view(len(h), HEADS, -1).norm(dim=2)).mean(1)
    return model.head(norm(model.norm, h))[0], significance[1:-2]


@pytest.mark.parametrize("layers", [1, 3])
def test_ans_gt_votes_over_sequences_biased_by_proximity(layers, graph, x):
    x[-1] = 0  # isolated and featureless, so its sequence is mostly padding
    model, x, rows = shaken(make("ans-gt", layers=layers, samples=5, sequences=2)), x.double(), [0, 27, 29]
    drawn = model.sampler(x, graph).drawn[:, rows]
    assert drawn[:, :, 0].tolist() == [rows, rows] and (drawn < N).sum(2).tolist() == [[6, 6, 1]] * 2
    logits = torch.stack([read_sequence(model, graph, x, tokens)[0] for tokens in drawn.flatten(0, 1)])
    assert_same(model(x, graph, torch.tensor(rows)), logits.softmax(1).view(2, 3, 3).mean(0).log(), model)


def test_ans_gt_draws_distinct_nodes_from_the_bandits_mixture(graph, x):
    sampler = ansgt.Sampler(Sparse.from_scipy(sp.csr_array(x.numpy())), graph, samples=3, sequences=2000)
    for favourite in (1, 3):
        sampler.log_weights = 50.0 * torch.eye(4).double()[favourite]
        sampler.draw()
        mixture = normalize(
            torch.einsum("t,tij->ij", 0.05 + sampler.log_weights / 62.5, heuristics(graph, x)), p=1
        )
        first = torch.eye(N).double()[sampler.drawn[:, :, 1]].mean(0)
        assert_close(first, mixture, atol=0.04, rtol=0)
        assert (sampler.drawn[:, :26].sort().values.diff() > 0).all()


def test_ans_gt_bandit_follows_its_reward_once_a_period(graph, x):
    model, x = shaken(make("ans-gt", samples=5, period=0.25)).train(), x.double()
    rows, val = torch.arange(10), torch.arange(10, 20)
    model.prepare(x, graph, rows, rows % 3, val)
    sampler, chances, reward = model.sampler(x, graph), heuristics(graph, x), 0
    for tokens in sampler.drawn[0, val]:
        q = chances[:, tokens[0], tokens[1:-2]]
        reward += (q / q.mean(0)) @ read_sequence(model, graph, x, tokens)[1].detach() / len(val)
    draws, shares = [], []
    for epoch in range(12):
        model.loss(Batch(x, graph, rows, rows % 3), cross_entropy, epoch / 12)
        draws.append(sampler.drawn)
        shares.append(torch.tensor(list(model.notes().values())).double())
    assert [epoch for epoch in range(1, 12) if not torch.equal(draws[epoch], draws[epoch - 1])] == [3, 6, 9]
    assert shares[2].tolist() == [0.25] * 4 and (shares[3] - 0.25).abs().max() > 0.01
    assert_close(shares[3], 0.8 * (2 * (reward + 0.04)).softmax(0) + 0.05, atol=6e-4, rtol=0)
    assert model.training


def test_ans_gt_clusters_grow_from_hubs_and_stay_in_their_component():
    stars = [(0, leaf) for leaf in range(1, 8)] + [(8, leaf) for leaf in range(9, 15)]
    graph = Graph.from_edges(np.array([*stars, (7, 9), (14, 15), (16, 17)]).T, 19)
    assert ansgt.clusters(graph.adjacency).tolist() == [0] * 8 + [1] * 8 + [2, 2, 3]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("litegt", {"heads": 1}, "even"),
        ("san", {"hidden": 4}, "at least 8"),
        ("gt-sparse", {"hidden": 2, "heads": 1}, "at least 4"),
        ("det", {"tau": 2}, "at most 1"),
    ],
)
def test_impossible_settings_are_refused(name, changes, message):
    with pytest.raises(InputError, match=message):
        make(name, **changes)
