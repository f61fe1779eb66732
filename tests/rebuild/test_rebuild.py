"""./run_all.sh, and the committed notebooks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner
from nbformat import v4

from gnnstudy.parameters import assignments
from gnnstudy.rebuild import checks, notebooks
from gnnstudy.rebuild import command as rebuild

ROOT = Path(__file__).parents[2]
NOTEBOOKS = rebuild.find("")
TABLE = "gapformer/table3_heterophilic"


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return lambda *arguments: CliRunner().invoke(rebuild.main, arguments)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """What Table 3 needs of a checkout, with no dataset at hand."""
    for name in ("run_all.sh", "pyproject.toml", "notebooks/conftest.py", f"notebooks/{TABLE}.ipynb"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("gnnlib", "notebooks/gnnstudy", "results", "figures/gapformer"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns(".*", "*.tmp"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GNNLIB_DATA", str(tmp_path / "no-data"))
    return tmp_path


def run_all(clone, *arguments):
    done = subprocess.run(
        [clone / "run_all.sh", *arguments], cwd=clone, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def committed(clone):
    paths = [path for name in ("notebooks", "figures", "results") for path in (clone / name).rglob("*")]
    files = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(clone).as_posix(): path.read_bytes() for path in files}


def changed(before, after):
    return {name for name in before | after if before.get(name) != after.get(name)}


def spoil_one_record(clone):
    """Take five correct test predictions from a run of GAT on Texas, enough to move Table 3's plot."""
    from gnnlib.runs.collect import choose, collect
    from gnnstudy.papers import gapformer

    cells = gapformer.table3(models=["gat"], datasets=["texas"])
    key = choose(collect(cells, store=clone / "results").runs, "accuracy")["key"].iloc[0]
    path = clone / "results/texas/gat.jsonl"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for result in (result for record in records if record["key"] == key for result in record["selected"]):
        correct = result["test"]["correct"]
        correct[correct.index(max(correct))] -= 5
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def test_a_rebuild_changes_no_committed_file(clone):
    before = committed(clone)
    said = run_all(clone, "--only", "table3")
    assert changed(before, committed(clone)) == set()
    assert "from the records" in said
    assert "./run_all.sh --train" in said


def test_an_altered_record_fails_nbval_and_moves_the_figures(clone, capfd):
    spoil_one_record(clone)
    before = committed(clone)
    assert checks.check_notebooks(clone, [clone / f"notebooks/{TABLE}.ipynb"]) == pytest.ExitCode.TESTS_FAILED
    report = capfd.readouterr().out
    assert "Cell outputs differ" in report
    assert f"figures/{TABLE}_plot.csv" in report
    assert changed(before, committed(clone)) == set()

    run_all(clone, "--only", "table3")
    moved = {f"figures/{TABLE}{end}" for end in (".csv", ".tex", "_plot.csv", "_plot.png", "_plot.pdf")}
    assert changed(before, committed(clone)) >= {f"notebooks/{TABLE}.ipynb", *moved}


def test_bare_nbval_passes_beside_a_readers_runs_and_writes_to_build(clone):
    (clone / "gnnlib-runs/notebooks").mkdir(parents=True)
    before = committed(clone)
    assert subprocess.call([sys.executable, "-m", "pytest", "-q", "--nbval", "notebooks/"], cwd=clone) == 0
    assert changed(before, committed(clone)) == set()
    assert (clone / f"build/figures/{TABLE}.csv").read_bytes() == before[f"figures/{TABLE}.csv"]


def test_training_into_a_new_store_writes_to_build(clone):
    before = committed(clone)
    small = ["-p", "models", "gcn,mlp", "-p", "datasets", "demo", "-p", "runs", "1", "-p", "epochs", "2"]
    run_all(clone, "--only", "table3", "--train", "--store", "new", "--jobs", "1", *small)
    assert changed(before, committed(clone)) == set()
    rows = (clone / f"build/figures/{TABLE}.csv").read_text().splitlines()[1:]
    assert [(row.partition(",")[0], "(1)" in row) for row in rows] == [("GCN", True), ("MLP", True)]
    assert len((clone / "new/demo/gcn.jsonl").read_text().splitlines()) == 3  # one run at each width
    assert "2 epochs, not 200" in (clone / f"build/notebooks/{TABLE}.ipynb").read_text()


def test_an_experiment_keeps_its_runs_out_of_results_and_finds_them_again(clone):
    before = committed(clone)
    small = ["-p", "models", "mlp", "-p", "datasets", "demo", "-p", "runs", "1", "-p", "epochs", "2"]
    said = run_all(clone, "--only", "table3", "--train", "--jobs", "1", *small)
    assert "New records go to gnnlib-runs/notebooks/" in said
    assert changed(before, committed(clone)) == set()
    assert "(1)" in (clone / f"build/figures/{TABLE}.csv").read_text()
    assert "Nothing to train" in run_all(clone, "--only", "table3", "--dry-run", *small)


@pytest.mark.parametrize(
    ("arguments", "store"),
    [
        ([], "results"),
        (["--train"], "results"),
        (["--train", "--profile", "paper"], "results"),
        (["--train", "-p", "runs", "1"], "gnnlib-runs/notebooks"),
        (["-p", "runs", "1"], "gnnlib-runs/notebooks"),
        (["--train", "-p", "runs", "1", "--store", "results"], "results"),
    ],
)
def test_only_a_command_with_parameters_uses_a_readers_runs(command, tmp_path, monkeypatch, arguments, store):
    (tmp_path / "gnnlib-runs/notebooks").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(rebuild, "ROOT", tmp_path)
    monkeypatch.setattr(rebuild, "find", lambda *only: {TABLE: NOTEBOOKS[TABLE]})
    used = []
    monkeypatch.setattr(rebuild, "rebuild", lambda paths, given, store, aside: used.append(store))
    assert command(*arguments).exit_code == 0
    assert used == [tmp_path / store]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", "epoch", "5"], "'epoch'"),
        (["--only", "fig2_architecture", "-p", "epochs", "5"], "'epochs'"),
        (["--only", "table99"], "'table99'"),
        (["--only", "table98", "--only", "fig5", "--dry-run"], "'table98'"),
        (["-p", "train", "maybe"], "true or false"),
        (["--profile", "huge"], "'huge'"),
        (["--jobs", "0"], "jobs"),
        (["--shard", "1/2"], "--train"),
        (["--test", "--train"], "--test"),
        (["--site", "--test"], "--site"),
        (["--site", "--only", "fig1"], "--site"),
        (["--site", "--store", "new"], "--site"),
        (["--site", "-p", "runs", "2"], "--site"),
        (["--dry-run", "-p", "models", "gnc"], "'gnc'"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(command, arguments, cause):
    result = command(*arguments)
    assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_a_repeated_only_selects_each_notebook_once(command, monkeypatch):
    rebuilt = []
    monkeypatch.setattr(rebuild, "rebuild", lambda paths, given, store, aside: rebuilt.extend(paths))
    assert command("--only", TABLE, "--only", "fig5", "--only", "heterophilic").exit_code == 0
    assert rebuilt == [TABLE, "gapformer/fig5_components"]


def test_a_dry_run_says_why_appendix_e_leaves_a_users_model_out(command):
    result = command("--only", "appendix_e", "--dry-run", "-p", "models", "gcn,torch_geometric.nn:GIN")
    assert "appendix_e_pairs: GIN. This experiment has only the models and datasets that" in result.output


def test_a_dry_run_counts_a_shared_run_once(command, tmp_path):
    result = command(
        "--only", "gapformer/fig", "--dry-run", "--store", tmp_path / "new", "-p", "datasets", "texas"
    )
    # Figures 5, 6 and 7 have 4, 9 and 10 variants of ten runs, and four of those are the default model.
    assert "200 runs are missing" in result.output
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("statuses", "verified", "expected"),
    [({}, "ok", 0), ({}, "skipped", 0), ({"mypy": 1}, "ok", 1), ({}, "FAILED", 1)],
)
def test_every_check_runs_and_any_failure_counts(command, monkeypatch, statuses, verified, expected):
    started = []
    monkeypatch.setattr(
        checks, "_run", lambda _, tool, *__, **___: started.append(tool) or statuses.get(tool, 0)
    )
    monkeypatch.setattr(checks, "_verify", lambda root: started.append("gnnlib") or verified)
    assert command("--test").exit_code == expected
    assert started == ["ruff", "ruff", "mypy", "pytest", "pytest", "gnnlib"]


def test_verifying_is_skipped_for_lack_of_data_and_fails_on_a_damaged_store(clone, monkeypatch, capfd):
    records = clone / "results/texas/mlp.jsonl"
    kept = records.read_text()
    shutil.rmtree(clone / "results")
    records.parent.mkdir(parents=True)
    records.write_text(kept)
    monkeypatch.delenv("GNNLIB_REQUIRE_DATA", raising=False)
    assert checks._verify(clone) == "skipped"
    records.write_text("damaged\n" + kept)
    assert checks._verify(clone) == "FAILED"
    assert "mlp.jsonl, line 1, is damaged" in capfd.readouterr().err


@pytest.mark.parametrize(("reasons", "required"), [({"no data": 1}, "1"), ({}, "")])
def test_verifying_nothing_fails_where_data_is_required_or_the_store_is_empty(monkeypatch, reasons, required):
    done = subprocess.CompletedProcess([], 2, json.dumps({"skipped": reasons}))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: done)
    monkeypatch.setenv("GNNLIB_REQUIRE_DATA", required)
    assert checks._verify(ROOT) == "FAILED"


def test_saving_drops_the_traces_of_a_run_and_keeps_live_output(tmp_path):
    def executed(first, live, chunks):
        said = [v4.new_output("stream", text=chunk) for chunk in chunks]
        warning = v4.new_output("stream", name="stderr", text="slow")
        cells = [
            v4.new_code_cell("print()", id="a", execution_count=first, outputs=[*said, warning]),
            v4.new_code_cell("# NBVAL_IGNORE_OUTPUT", id="b", outputs=[v4.new_output("stream", text=live)]),
        ]
        cells[0].metadata["papermill"] = {"duration": first}
        return v4.new_notebook(cells=cells, metadata={"language_info": {"name": "python", "version": live}})

    path = tmp_path / "saved.ipynb"
    assert notebooks.save(executed(1, "0.80", ["ab"]), path, keep_live=False) == ["slow"]
    first = path.read_bytes()
    notebooks.save(executed(7, "0.81", ["a", "b"]), path, keep_live=True)
    assert path.read_bytes() == first
    notebooks.save(executed(1, "0.81", ["ab"]), path, keep_live=False)
    assert b"0.81" in path.read_bytes()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_committed_notebook_is_executed_and_only_reads_the_committed_records(name):
    """nbval compares nothing in an unexecuted cell."""
    cells = [cell for cell in nbformat.read(NOTEBOOKS[name], 4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells)
    assert cells[0].metadata.tags == ["parameters"]
    assert cells[0].source.startswith("# Parameters.")
    if name == "beyond/check_it_yourself":  # it must not lean on the code that it checks
        assert not any("import gnn" in cell.source or "from gnn" in cell.source for cell in cells)
    else:
        assert f'Notebook("{name}", globals()' in cells[1].source
    reading = {"train": False, "dry_run": False, "store": None, "profile": "laptop"}
    assert (reading | assignments(cells[0].source)).items() >= reading.items()
