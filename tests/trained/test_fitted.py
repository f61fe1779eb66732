"""Learning curves, callbacks, which run is kept, and the metric that selects it."""

import re

import pandas as pd
import pytest
import torch
from runs_support import contents, results_of, stored_runs
from saved_support import fit, graph, tables

import gnnlib
from gnnlib.errors import InputError
from gnnlib.runs.collect import collect
from gnnlib.runs.records import command
from gnnlib.runs.spec import Cell


def test_the_history_peaks_at_the_selected_epoch_and_is_drawn(tmp_path):
    result = fit("gcn", graph(), tmp_path, runs=2, tie_break="first")
    history, runs = result.history, result.runs
    assert history[["seed", "epoch"]].values.tolist() == [[s, e] for s in (0, 1) for e in range(1, 9)]
    best = history.loc[history.groupby("seed")["val_auroc"].idxmax()]
    assert best[["epoch", "val_auroc"]].values.tolist() == runs[["epoch", "val_auroc"]].values.tolist()
    record = min(stored_runs(tmp_path / "store"), key=lambda record: record["seed"])
    assert history["loss"][:5].tolist() == pytest.approx(record["losses"])
    dot = result.plot_history().axes[1].collections[1].get_offsets()[0]
    assert dot.tolist() == pytest.approx([runs["epoch"][1], 100 * runs["val_auroc"][1]])


def test_cached_runs_give_the_same_history_and_model_and_the_store_stays(tmp_path, capsys):
    first = fit("gcn", graph(), tmp_path, runs=3, jobs=2)  # so that these come back from workers
    expected = first.history, first.trained().predict(graph())
    assert "train again" not in capsys.readouterr().err
    stored, again = contents(tmp_path / "store"), fit("gcn", graph(), tmp_path, runs=3)
    assert again.runs["cached"].all()
    assert again.trained().predict(graph()).equals(expected[1])
    assert "so 1 run must train again" in capsys.readouterr().err
    pd.testing.assert_frame_equal(again.history, expected[0])
    assert "did not repeat" not in capsys.readouterr().err
    assert contents(tmp_path / "store") == stored


def test_keeping_and_a_callback_that_draws_change_no_record(tmp_path):
    rows = []
    result = fit("gat", graph(), tmp_path, callback=lambda row: rows.append((row, torch.rand(3))))
    assert [row for row, _ in rows] == result.history.to_dict("records")
    collect([Cell("gat", graph(), (result.settings,), 1)], train=True, store=tmp_path / "grid", jobs=1)
    assert results_of(tmp_path / "grid") == results_of(tmp_path / "store")
    assert stored_runs(tmp_path / "grid")[0].keys() == stored_runs(tmp_path / "store")[0].keys()
    fit("gat", graph(), tmp_path, callback=rows.append)
    assert len(rows) == 16  # a cached run is trained for its callback


def test_a_callbacks_error_reaches_the_caller_and_fails_no_run(tmp_path):
    with pytest.raises(KeyError, match="val_f1"):
        fit("mlp", graph(), tmp_path, callback=lambda row: row["val_f1"])
    assert stored_runs(tmp_path / "store") == []
    with pytest.raises(InputError, match="jobs must be 1"):
        fit("mlp", graph(), tmp_path, callback=print, jobs=2)


def test_validation_data_alone_choose_the_run_its_calibration_and_its_threshold(tmp_path):
    data = gnnlib.load_dataset(graph(150)).to_pyg()
    flipped = data.clone()
    flipped.y = torch.where(data.test_mask, 1 - data.y, data.y)
    results = [fit("mlp", each, tmp_path, runs=4, tune=2) for each in (data, flipped)]
    first, second = (result.trained().with_threshold(recall=0.8) for result in results)
    assert first.to_json()["training"]["seed"] == results[0].runs["val_auroc"].idxmax()
    assert first.predict(data).equals(second.predict(data))
    assert first.scores["auroc"] == pytest.approx(1 - second.scores["auroc"])


def test_shuffling_a_splits_test_labels_changes_nothing_that_it_chooses(tmp_path):
    data = gnnlib.load_dataset("demo").to_pyg()
    role = (torch.arange(data.num_nodes)[:, None] + torch.arange(3)) % 3  # each node has every role once
    data.train_mask, data.val_mask, data.test_mask = role == 0, role == 1, role == 2
    result = fit("mlp", data, tmp_path, runs=3, tune=6)
    kept = ["settings", "epoch", "val_accuracy"]
    for split in range(3):
        shuffled, test = data.clone(), data.test_mask[:, split]
        order = torch.randperm(int(test.sum()), generator=torch.Generator().manual_seed(0))
        shuffled.y[test] = data.y[test][order]
        runs = fit("mlp", shuffled, tmp_path, runs=3, tune=6).runs
        assert runs.loc[split, kept].tolist() == result.runs.loc[split, kept].tolist()
        assert runs.loc[split, "test_accuracy"] < result.runs.loc[split, "test_accuracy"]


def test_after_tuning_each_run_has_its_own_settings_and_the_best_is_saved(tmp_path):
    result = fit("mlp", graph(), tmp_path, runs=4, tune=4, predictions=tmp_path / "out.csv")
    runs, saved = result.runs, result.trained().to_json()
    best = runs.loc[runs[f"val_{result.selected_by}"].idxmax()]
    assert runs["settings"].map(str).nunique() > 1
    assert (result.settings, saved["training"]["key"]) == (best["settings"], best["key"])
    test = pd.read_csv(tmp_path / "out.csv").query("split == 'test'")
    right = (test["label"] == test["pred"]).groupby(test["run"]).mean()
    assert right.tolist() == pytest.approx(runs["test_accuracy"].tolist())


def test_two_classes_are_selected_by_auroc_unless_a_metric_is_named(tmp_path):
    for data in (graph(), tables(binary=True)):
        result = fit("mlp", data, tmp_path)
        assert result.selected_by == "auroc"
    named = fit("mlp", graph(), tmp_path, select="accuracy")
    assert named.selected_by == "accuracy"

    released = stored_runs(tmp_path / "store")[0] | {"metric": "accuracy", "origin": ["--dataset", "a.npz"]}
    repeat = command(released | {"settings": {"epochs": 8}})
    for words in ("--select accuracy", "threshold=none", "feature_scaling=none", "tie_break=first"):
        assert words in repeat


def test_a_validation_set_of_one_class_has_no_auroc_to_select_by(tmp_path):
    data = gnnlib.load_dataset(graph()).to_pyg()
    data.val_mask = data.val_mask & (data.y == 0)
    result = fit("mlp", data, tmp_path)
    assert result.selected_by == "macro_f1" and "not calibrated" in repr(result.trained())
    with pytest.raises(InputError, match="no example of the positive class"):
        result.trained().with_threshold(recall=0.5)


def test_a_notebook_typesets_no_class_name_as_mathematics(tmp_path):
    nodes, edges = tables()
    prices = nodes["label"].map(dict(zip(nodes["label"].unique(), ["$5-$10", "$10-$20"], strict=False)))
    result = fit("gcn", (nodes.assign(label=prices), edges), tmp_path, save=tmp_path / "$a$.safetensors")
    parts = re.findall(r"<(?:p|table)\b([^>]*)>(.*?)</(?:p|table)>", result._repr_html_(), re.DOTALL)
    with_dollars = [attributes for attributes, content in parts if "$" in content]
    assert len(with_dollars) == 3 and all("mathjax_ignore" in attributes for attributes in with_dollars)
