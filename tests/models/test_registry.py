"""What every model owes, checked once over the registry."""

import inspect
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import graph_task, model_for, needs_gpu, node_task, run, settings_for
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import gnnlib
from gnnlib import metrics
from gnnlib.batches import Batch
from gnnlib.data.load import load_dataset
from gnnlib.graph import Graph
from gnnlib.models.registry import MODELS
from gnnlib.models.settings import TRAINING_REVISION
from gnnlib.training import Task, Trainer

CASES = {f"{name}/{level}": (name, level, None, {}) for name in MODELS for level in MODELS[name].levels}
CASES |= {f"{name}/pitfalls": (name, "node", "pitfalls", {}) for name in ("mlp", "gcn", "sage", "gat")}
CASES |= {
    f"{name}/{level}/{pooling}": (name, level, None, {"pooling": pooling})
    for name in ("gapformer", "gapformer-local", "gapformer-hybrid")
    for level in ("node", "graph")
    for pooling in ("mean", "max", "setpool", "sagpool")
    if pooling != MODELS[name].options["pooling"]
}
CASES |= {
    f"mlp/{key}={value}": ("mlp", "node", None, {key: value})
    for key, value in [("loss", "weighted"), ("loss", "balanced-softmax"), ("schedule", "cosine")]
}
CASES |= {
    f"gapformer/{level}/constants": ("gapformer", level, None, {"pooling": "constants"})
    for level in ("node", "graph")
}
CASES |= {
    f"{name}/pitfalls-code/{level}": (name, level, "pitfalls-code", {"hidden": 16})
    for name in ("gcn", "sage", "gat")
    for level in ("node", "graph")
}
CASES |= {
    f"{name}/cgp": (name, "node", "gapformer-normalised", {})
    for name in MODELS
    if "cgp" in MODELS[name].architectures
}
CASES["mixhop/hop_norm=False"] = ("mixhop", "node", None, {"hop_norm": False})
CASES["sgformer/layer_norm=True"] = ("sgformer", "node", None, {"layer_norm": True})
GRAPH_CASES = [
    case for case in CASES if CASES[case][1] == "graph" and case != "boosted-trees/graph"
]  # no batches
FINGERPRINTS = Path(__file__).with_name("fingerprints.json")


def task_of(case):
    return node_task() if CASES[case][1] == "node" else graph_task()


def outcome_of(case, task=None, **arguments):
    name, _, recipe, options = CASES[case]
    return run(name, task or task_of(case), recipe, **options, **arguments)


def trainer_of(case, task):
    name, _, recipe, options = CASES[case]
    settings = settings_for(name, task, recipe, **options)
    return Trainer(lambda: model_for(name, task, settings), task, settings, seed=0)


def test_the_public_gapformer_shows_the_registrys_defaults():
    parameters = inspect.signature(gnnlib.Gapformer).parameters
    options = MODELS["gapformer"].options
    assert {name: parameters[name].default for name in options} == options
    assert gnnlib.Gapformer(4, 2)(torch.ones(3, 4), torch.tensor([[0], [1]])).shape == (3, 2)


@pytest.mark.parametrize("case", CASES)
def test_logits_have_a_row_each_and_every_parameter_learns(case):
    task = task_of(case)
    trainer = trainer_of(case, task)
    for _ in range(2):  # a gate that starts at zero lets gradients through only after a step
        trainer.epoch()
    assert trainer.model(task.x, task.graph).shape == (len(task.y), task.n_classes)
    idle = [name for name, p in trainer.model.named_parameters() if p.grad is None or not p.grad.any()]
    assert not idle


@pytest.mark.parametrize("case", CASES)
def test_the_seed_fixes_the_run_and_test_labels_change_nothing(case):
    task = task_of(case)
    y = task.y.clone()
    y[task.test] = (y[task.test] + 1) % task.n_classes
    first, relabelled = outcome_of(case, task, epochs=4), outcome_of(case, replace(task, y=y), epochs=4)
    assert first.losses == relabelled.losses
    if MODELS[CASES[case][0]].has_weights:
        assert first.losses != outcome_of(case, task, epochs=4, seed=1).losses
    for rule, chosen in first.selected.items():
        assert chosen["epoch"] == relabelled.selected[rule]["epoch"]
        assert np.array_equal(first.logits[rule], relabelled.logits[rule])


@pytest.mark.parametrize("edges", [[[0, 1, 2], [1, 2, 0]], [[], []]], ids=["triangle", "no edges"])
@pytest.mark.parametrize("case", CASES)
def test_an_isolated_node_leaves_all_finite(case, edges):
    level, torch_edges = CASES[case][1], torch.tensor(edges, dtype=torch.long)
    graph = Graph.from_edges(torch_edges, 4, ptr=np.array([0, 3, 4]) if level == "graph" else None)
    y = torch.tensor([0, 1, 0, 1][: 4 if level == "node" else 2])
    rows = torch.arange(len(y))
    task = Task(torch.linspace(0, 1, 20).view(4, 5) ** 2, graph, y, 2, rows, rows, rows, level)
    model = trainer_of(case, task).model
    loss = model.loss(Batch(task.x, graph, rows, y), cross_entropy, 0.0)
    loss.backward()
    assert loss.isfinite()
    assert model.eval()(task.x, graph).isfinite().all()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.parametrize("case", GRAPH_CASES)
def test_nothing_leaks_between_the_graphs_of_a_batch(case):
    task = graph_task()
    trainer = trainer_of(case, task)
    trainer.epoch()

    def logits(graphs):
        batch, nodes = task.graph.select(np.array(graphs))
        return trainer.model.eval()(task.x[nodes], batch)

    assert_close(logits([7, 2, 11, 4]), torch.cat([logits([g]) for g in (7, 2, 11, 4)]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in MODELS if "node" in MODELS[name].levels])
def test_learns_on_demo(name):
    demo = load_dataset("demo")
    split = demo.split(0)
    task = Task(demo.features, demo.graph(), demo.y, len(demo.classes), split.train, split.val, split.test)
    cheaper = {
        key: n for key, n in {"hidden": 32, "heads": 2, "sequences": 2}.items() if key in MODELS[name].options
    }
    on_val = run(name, task, epochs=30, lr=0.01, dropout=0.1, **cheaper).selected["accuracy"]["val"]
    assert (
        metrics.scores(on_val)["accuracy"]
        > metrics.baselines(on_val["support"])["majority"]["accuracy"] + 0.2
    )


@pytest.mark.parametrize("name", [name for name in MODELS if "graph" in MODELS[name].levels])
def test_learns_to_classify_graphs(name):
    on_test = run(name, graph_task(48), epochs=8, lr=0.01).selected["accuracy"]["test"]
    assert metrics.scores(on_test)["accuracy"] > 0.8


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_starts_with_the_same_losses(case):
    on_gpu, on_cpu = (outcome_of(case, epochs=3, lr=1e-4, device=device).losses for device in ("cuda", "cpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=2e-3)


@pytest.mark.parametrize("case", CASES)
def test_behaviour_changes_only_with_a_revision(case):
    """After raising a revision, store its values by running this test with GNNLIB_NEW_FINGERPRINTS=1."""
    key = f"{case} model {MODELS[CASES[case][0]].revision} training {TRAINING_REVISION}"
    task = task_of(case)
    # Uneven classes, so that the losses for rare classes differ from the plain one.
    outcome = outcome_of(case, replace(task, train=task.train[2:]), epochs=3, lr=1e-3)
    values = [*outcome.losses, float(np.abs(outcome.logits["accuracy"]).mean())]
    stored = json.loads(FINGERPRINTS.read_text())
    if key not in stored and os.environ.get("GNNLIB_NEW_FINGERPRINTS"):
        stored = {old: stored[old] for old in stored if old.split()[0] != case} | {
            key: [round(v, 6) for v in values]
        }
        lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(stored[name])}" for name in sorted(stored))
        FINGERPRINTS.write_text(f"{{\n{lines}\n}}\n")
    assert values == pytest.approx(stored[key], rel=5e-4), "This model's numbers moved: raise its revision."
