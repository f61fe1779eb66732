"""`gnnlib train`, `status`, `verify` and `export`, and `gnnlib.fit`."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from runs_support import contents, gnnlib, results_of, stored_runs, tamper, train

import gnnlib as library
from gnnlib.api import TrainingError
from gnnlib.errors import InputError
from gnnlib.metrics import METRICS, mcc
from gnnlib.runs.cells import CellRecords, identified
from gnnlib.runs.collect import choose, collect
from gnnlib.runs.records import command
from gnnlib.runs.store import Store
from gnnstudy.papers import gapformer
from gnnstudy.runs import verify

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    store = tmp_path_factory.mktemp("one_run")
    assert train(store, "--runs", 1, "--set", "epochs=30").exit_code == 0
    return store


@pytest.fixture
def file(one_run, tmp_path):
    return shutil.copytree(one_run, tmp_path / "store") / "demo" / "mlp.jsonl"


def verified(file, *words):
    done = gnnlib("verify", "--store", file.parents[1], "--json", *words)
    return done.exit_code, json.loads(done.stdout)


def test_train_prints_json_alone_and_repeats_no_run(tmp_path):
    first = json.loads(train(tmp_path, "--runs", 2, "--json").stdout)
    second = json.loads(train(tmp_path, "--runs", 3, "--json", model="MLP").stdout)
    runs = second["runs"]
    assert [(run["seed"], run["cached"]) for run in runs] == [(0, True), (1, True), (2, False)]
    assert [run["test"] for run in first["runs"]] == [run["test"] for run in runs[:2]]
    assert tuple(second["mean"]) == METRICS and second["mean"]["auroc"] is None
    assert second["mean"]["accuracy"] == pytest.approx(sum(run["test"]["accuracy"] for run in runs) / 3)

    text = train(tmp_path).stdout
    assert f"{100 * second['mean']['balanced_accuracy']:.2f}" in text and "recall" in text


def test_a_record_is_small_and_says_where_it_was_made_but_not_by_whom(one_run):
    [record] = stored_runs(one_run)
    text = (one_run / "demo" / "mlp.jsonl").read_text()
    assert len(text) < 2000 and str(Path.home()) + "/" not in text and str(one_run) not in text
    assert set(record["provenance"]) == {"commit", "versions", "hardware", "device", "threads"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--model gnc --dataset demo", "Did you mean 'gcn'"),
        ("--model mlp --dataset dmeo", "Did you mean 'demo'"),
        ("--model mlp --dataset nowhere/graph.npz", "graph.npz"),
        ("--model mlp", "--dataset"),
        ("--model mlp --dataset demo --nodes a.csv --edges b.csv", "either"),
        ("--model mlp --dataset demo --set epoch=5", "'epoch'"),
        ("--model mlp --dataset demo --set epochs", "KEY=VALUE"),
        ("--model mlp --dataset demo --set lr=NaN", "lr must be"),
        ("--model mlp --dataset demo --set threshold=validation", "two classes"),
        ("--model mlp --dataset demo --select auroc", "two classes"),
        ("--model mlp --dataset demo --set hidden=100000000", "GB of memory"),
        ("--model mlp --dataset demo --recipe other", "recipe"),
        ("--model mlp --dataset demo --runs 0", "--runs"),
        ("--model mlp --dataset demo --device abacus", "abacus"),
        ("--model mlp --dataset demo --device cuda:99", "not available"),
        ("--model mlp --dataset demo --store a_file", "a_file"),
        ("--model mlp --dataset demo --store a_file/store", "Cannot write"),
        ("--model mlp --dataset demo --predictions nowhere/p.csv", "Cannot write"),
        ("--model graphgps --dataset demo", "does not classify nodes"),
        ("--model no_such_module:Net --dataset demo", "no_such_module"),
        ("--model json:loads --dataset demo", "nn.Module"),
        ("--model torch.nn:Bilinear --dataset demo", "needs out_features"),
    ],
)
def test_bad_input_exits_2_and_names_its_cause(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a_file").touch()
    done = gnnlib("train", "--json", *words.split())
    assert (done.exit_code, done.stdout) == (2, "") and cause in done.stderr


def test_a_diverged_run_is_failed_and_has_no_score(tmp_path):
    done = train(tmp_path, "--runs", 1, "--set", "lr=1e6", "--json")
    [run] = json.loads(done.stdout)["runs"]
    assert done.exit_code == 1 and "Lower lr" in done.stderr
    assert run["state"] == "failed" and set(run["test"].values()) == {None}
    with pytest.raises(TrainingError, match="DivergedError"):
        library.fit("mlp", "demo", runs=1, lr=1e6, store=tmp_path)


def test_tune_reports_the_candidate_that_validation_prefers(tmp_path):
    output = json.loads(train(tmp_path, "--tune", 3, "--runs", 4, "--set", "hidden=16", "--json").stdout)
    gnnlib("export", tmp_path / "all.csv", "--store", tmp_path)
    table = pd.read_csv(tmp_path / "all.csv")
    assert len(table) == 3 * 4 and set(table["hidden"]) == {16}
    best = table.loc[table.groupby("seed")["val_accuracy"].idxmax()]
    assert [run["val"]["accuracy"] for run in output["runs"]] == pytest.approx(list(best["val_accuracy"]))
    assert output["settings"] == max(output["runs"], key=lambda run: run["val"]["accuracy"])["settings"]


@pytest.mark.parametrize("tune", [1, 2])
def test_a_users_graph_is_profiled_and_its_predictions_agree_even_when_cached(tmp_path, tune):
    words = ["train", "--model", "gcn", "--nodes", EXAMPLES / "nodes.csv", "--edges", EXAMPLES / "edges.csv"]
    words += ["--set", "epochs=6", "--runs", 2, "--tune", tune, "--store", tmp_path / "store", "--json"]
    first = gnnlib(*words)
    assert "homophily" in first.stderr.lower()
    before = contents(tmp_path / "store")
    assert gnnlib(*words, "--predictions", tmp_path / "p.csv").exit_code == 0
    audit = json.loads(gnnlib("audit", tmp_path / "p.csv", "--json").stdout)
    for name in ("accuracy", "balanced_accuracy"):
        assert audit[name] == pytest.approx(json.loads(first.stdout)["mean"][name])
    assert contents(tmp_path / "store") == before
    assert gnnlib("verify", "--sample", 1, "--store", tmp_path / "store").exit_code == 0


def test_a_run_on_named_columns_is_repeated_by_its_record(tmp_path):
    nodes = pd.read_csv(EXAMPLES / "nodes.csv", dtype=str).rename(columns={"id": "account", "label": "kind"})
    nodes.to_parquet(tmp_path / "nodes.parquet")
    flags = [
        "--id",
        "account",
        "--label",
        "kind",
        "--ignore",
        "device",
        "--unknown",
        "shop",
        "--unknown",
        "-1",
    ]
    words = ["--nodes", tmp_path / "nodes.parquet", "--edges", EXAMPLES / "edges.csv", *flags]
    store = ["--store", tmp_path / "store"]
    assert gnnlib("train", "--model", "mlp", *words, "--runs", 1, "--set", "epochs=6", *store).exit_code == 0
    [record] = stored_runs(tmp_path / "store")
    assert record["origin"][4:] == flags
    again = gnnlib(*shlex.split(command(record))[1:], *store, "--json")
    assert json.loads(again.stdout)["runs"][0]["cached"]
    assert json.loads(gnnlib("verify", *store, "--json").stdout)["checked"] == 1
    refused = gnnlib("train", "--model", "mlp", "--dataset", "demo", "--label", "kind")
    assert refused.exit_code == 2 and "--label goes with --nodes" in refused.stderr


def test_fit_takes_a_pyg_graph_and_never_mixes_it_with_an_altered_one(tmp_path, capsys):
    data = library.load_dataset("demo").to_pyg()
    result = library.fit("mlp", data, runs=2, epochs=6, store=tmp_path)
    assert "homophily" in capsys.readouterr().out.lower()
    assert result.runs["test_accuracy"].mean() == pytest.approx(result.mean["accuracy"])
    assert result.per_class["support"].sum() == data.test_mask.sum()
    assert f"<td>{100 * result.mean['accuracy']:.2f}</td>" in result._repr_html_()
    assert library.fit("mlp", data, runs=2, epochs=6, store=tmp_path).runs["cached"].all()
    data.y = data.y.clone()
    data.y[0] = (data.y[0] + 1) % 2
    assert not library.fit("mlp", data, runs=2, epochs=6, store=tmp_path).runs["cached"].any()
    with pytest.raises(InputError, match="'epoch'"):
        library.fit("mlp", "demo", epoch=5, store=tmp_path)


def test_export_marks_the_runs_behind_a_table_and_gives_their_mcc(tmp_path):
    (tmp_path / "store/texas").mkdir(parents=True)
    for name in ("gapformer.jsonl", "_statistics.jsonl"):
        shutil.copy(EXAMPLES.parent / "results/texas" / name, tmp_path / "store/texas")
    gnnlib("export", tmp_path / "runs.csv", "--store", tmp_path / "store")
    table = pd.read_csv(tmp_path / "runs.csv").set_index("key")
    results = collect(gapformer.table3(), store=tmp_path / "store")
    shown = choose(results.runs, "accuracy").set_index("key")
    marked = table[table["notebooks"].str.contains("table3_heterophilic", na=False)]
    assert len(shown) and sorted(marked.index) == sorted(shown.index)
    assert marked["in_tables"].all() and not table["in_tables"].all()
    assert marked["test_mcc"].to_dict() == pytest.approx(shown["test_tally"].map(mcc).to_dict())


def test_an_exported_command_repeats_its_run(tmp_path):
    words = shlex.split("--recipe pitfalls --seed 4 --runs 1 --set loss=weighted --set lr=3e-3")
    train(tmp_path / "first", *words, model="gat")
    gnnlib("export", tmp_path / "all.csv", "--store", tmp_path / "first", "--select", "all")
    table = pd.read_csv(tmp_path / "all.csv").set_index("selected_by")
    assert len(table) == 3 and not table["stale"].any()
    row = table.loc["macro_f1"]
    again = gnnlib(*shlex.split(row["command"])[1:], "--store", tmp_path / "again", "--json")
    assert json.loads(again.stdout)["mean"]["macro_f1"] == pytest.approx(row["test_macro_f1"])
    assert results_of(tmp_path / "again") == results_of(tmp_path / "first")
    assert gnnlib("export", tmp_path / "nowhere" / "all.csv", "--store", tmp_path / "first").exit_code == 2


def test_verify_passes_an_honest_record_exactly(file):
    code, output = verified(file)
    assert (code, output["checked"], output["mismatched"]) == (0, 1, 0)
    assert (output["runs"][0]["exact"], output["runs"][0]["compared"]) == (True, "losses and scores")


def spoil_test_scores(record, items=1):
    """Fewer right answers, in a way that keeps the counts possible."""
    for result in record["selected"]:
        correct = result["test"]["correct"]
        for _ in range(items):
            correct[correct.index(max(correct))] -= 1


def scale_losses(record, factor):
    record["losses"] = [loss * factor for loss in record["losses"]]


@pytest.mark.parametrize(
    "change",
    [
        spoil_test_scores,
        lambda record: scale_losses(record, 1 + 1e-6),
        lambda record: record["selected"][0].update(epoch=1),
        lambda record: record["settings"].update(lr=0.5),
        lambda record: record.update(split_checksum="0"),
    ],
)
def test_verify_catches_an_altered_record(file, change):
    tamper(file, change)
    code, output = verified(file)
    assert (code, output["checked"], output["mismatched"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (spoil_test_scores, 0),
        (lambda record: scale_losses(record, 1 + 1e-6), 0),
        (lambda record: spoil_test_scores(record, 40), 1),
        (lambda record: scale_losses(record, 1.02), 1),
    ],
)
def test_verify_allows_drift_from_other_hardware_and_no_more(file, change, code):
    tamper(file, lambda record: record["provenance"].update(hardware="NVIDIA H100", device="cuda"))
    tamper(file, change)
    assert verified(file)[0] == code


@pytest.mark.parametrize(("same_arithmetic", "code"), [(True, 1), (False, 0)])
def test_verify_allows_drift_from_other_arithmetic_though_the_first_losses_agree(file, same_arithmetic, code):
    tamper(file, lambda record: record["provenance"].update(commit="e8bb7a6"))
    if not same_arithmetic:
        tamper(file, lambda record: record["provenance"]["versions"].pop("arithmetic"))
    tamper(file, spoil_test_scores)
    assert verified(file)[0] == code


def test_verify_repeats_only_the_first_losses_of_a_long_run_unless_told(file, monkeypatch):
    tamper(file, lambda record: record.update(seconds=61.0))
    tamper(file, spoil_test_scores)
    code, output = verified(file)
    assert (code, output["runs"][0]["compared"]) == (0, "losses")
    assert verified(file, "--full")[0] == 1

    # What was quick on a GPU is judged by its time here.
    tamper(file, lambda record: record.update(seconds=0.0, provenance={"device": "cuda"}))
    monkeypatch.setattr(verify, "LONG_RUN", 1e-9)
    assert verified(file)[1]["runs"][0]["compared"] == "losses"
    tamper(file, lambda record: record["selected"][0]["test"]["correct"].__setitem__(0, 10**6))
    assert verified(file)[0] == 1


def test_verifying_nothing_is_not_a_pass(file, tmp_path):
    tamper(file, lambda record: record.update(revision=[0, 0]))
    code, output = verified(file)
    assert (code, output["checked"], output["skipped"]) == (2, 0, {"the records of mlp are stale": 1})
    assert gnnlib("verify", "--store", tmp_path / "typo").exit_code == 2


def test_verify_passes_over_runs_whose_data_are_gone_and_says_so(file, tmp_path):
    files = [shutil.copy(EXAMPLES / name, tmp_path) for name in ("nodes.csv", "edges.csv")]
    words = ["--model", "mlp", "--nodes", files[0], "--edges", files[1], "--set", "epochs=2"]
    gnnlib("train", *words, "--store", file.parents[1])
    Path(files[0]).unlink()
    code, output = verified(file, "--sample", 4)
    assert (code, output["checked"], output["skipped"]) == (0, 1, {"the data of nodes are not at hand": 3})


@pytest.mark.real_data
def test_status_counts_a_run_that_train_made(tmp_path):
    library.load_dataset("texas")

    def texas_mlp():
        cells = json.loads(gnnlib("status", "--only", "table3", "--store", tmp_path, "--json").stdout)[
            "cells"
        ]
        [found] = [cell for cell in cells if (cell["model"], cell["dataset"]) == ("mlp", "texas")]
        return found["state"], found["runs"], found["epochs"]

    assert texas_mlp() == ("not-run", 0, 200)
    gnnlib("train", "--model", "mlp", "--dataset", "texas", "--runs", 1, "--store", tmp_path)
    assert texas_mlp() == ("partial", 1, 200)


def test_the_committed_records_fill_every_cell_that_the_readme_does_not_excuse():
    without_data = {"corafull", "ogbn-arxiv", "amazon-ratings", "questions"}
    large = ("actor", "photo", "dblp", "cs", "physics", "pubmed")
    too_costly = {(model, dataset) for model in ("graphormer", "ans-gt") for dataset in large}
    too_costly |= {("subgraphormer", "ogbg-molhiv"), ("subgraphormer", "collab")}
    cells = json.loads(gnnlib("status", "--json").stdout)["cells"]
    empty = [cell for cell in cells if cell["state"] != "done" and cell["dataset"] not in without_data]
    assert {(cell["model"], cell["dataset"]) for cell in empty} == too_costly
    assert {cell["state"] for cell in empty} <= {"over-budget", "out-of-memory"}


def test_status_tells_an_unfinished_search_from_a_finished_one(tmp_path):
    (tmp_path / "texas").mkdir()
    committed = Path(__file__).parents[2] / "results/texas"
    for name in ("_statistics", "mlp"):
        shutil.copy(committed / f"{name}.jsonl", tmp_path / "texas")
    words = ["status", "--only", "table3", "--store", tmp_path]
    whole = gnnlib(*words).stdout
    assert "50/50" in whole and "*" not in whole

    file = tmp_path / "texas/mlp.jsonl"
    lines = file.read_text(encoding="utf-8").splitlines(keepends=True)
    [cell] = identified(gapformer.table3(datasets=["texas"], models=["mlp"]))
    joined = CellRecords(cell, Store(tmp_path))
    loser = joined.run((joined.winners[0] + 1) % len(cell.configs), 0).key
    file.write_text("".join(line for line in lines if json.loads(line)["key"] != loser), encoding="utf-8")
    searching = gnnlib(*words).stdout
    assert "50/50*" in searching and "may yet win" in searching


def test_help_imports_nothing_heavy_and_status_no_torch(tmp_path):
    script = """
import sys
from gnnlib.cli import main
main(["--help"], standalone_mode=False)
assert not {"numpy", "pandas", "torch"} & set(sys.modules)
main(["status", "--store", sys.argv[1]], standalone_mode=False)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "gapformer/table3_heterophilic" in done.stdout and "not-run" in done.stdout


def test_status_reads_only_as_the_rebuild_does(tmp_path):
    path = "notebooks/gapformer/fig6_pooling_types.ipynb"
    words = ["status", "--only", "Fig5", "--only", path, "--only", "fig6", "--store", tmp_path, "--json"]
    notebooks = {cell["notebook"] for cell in json.loads(gnnlib(*words).stdout)["cells"]}
    assert notebooks == {"gapformer/fig5_components", "gapformer/fig6_pooling_types"}
    refused = gnnlib("status", "--only", "table99")
    assert refused.exit_code == 2 and "'table99'" in refused.output
