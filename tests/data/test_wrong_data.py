"""A copy of a named dataset that is not the catalog's: a failure with its reason, and a way to go on."""

import json
import re
import shutil

import pytest
from runs_support import cell, gnnlib, stored_runs

from gnnlib.data.catalog import DATASETS
from gnnlib.data.load import load_dataset
from gnnlib.data.sources import SOURCES
from gnnlib.errors import WrongDataError
from gnnlib.runs.collect import collect, dataset_statistics
from gnnlib.runs.workers import execute

pytestmark = pytest.mark.real_data
TRAIN = ("train", "--model", "mlp", "--runs", 1, "--set", "epochs=2", "--json", "--store")


def copy_texas(tmp_path, monkeypatch):
    """Give the test a data root of its own, and return the file of Texas's features and labels in it."""
    load_dataset("texas")
    raw = shutil.copytree(SOURCES["texas"].path, tmp_path / "root/webkb/texas/raw")
    monkeypatch.setenv("GNNLIB_DATA", str(tmp_path / "root"))
    monkeypatch.setattr(execute, "_datasets", {})
    return raw / "out1_node_feature_label.txt"


def flip_a_label(file):
    file.write_text(file.read_text().replace("\t3\n", "\t4\n", 1))


def cut_short(file):
    file.write_text(file.read_text()[:5000])


DAMAGE = pytest.mark.parametrize(
    ("damage", "reason"), [(flip_a_label, f"not {DATASETS['texas'].checksum}"), (cut_short, "Cannot read")]
)


def test_the_error_gives_the_flag_that_trains_on_the_copy_under_another_name(tmp_path, monkeypatch):
    flip_a_label(copy_texas(tmp_path, monkeypatch))
    refused = gnnlib(*TRAIN, tmp_path / "store", "--dataset", "texas")
    assert refused.exit_code == 2
    checksum, path = re.search(r"checksum is (\w+),.* --dataset (\S+)\. ", refused.stderr).groups()
    trained = gnnlib(*TRAIN, tmp_path / "store", "--dataset", path)
    assert json.loads(trained.stdout)["dataset"] == f"texas-{checksum[:8]}"
    assert gnnlib("verify", "--store", tmp_path / "store").exit_code == 0


@DAMAGE
def test_verify_fails_with_the_reason(tmp_path, monkeypatch, damage, reason):
    file = copy_texas(tmp_path, monkeypatch)
    gnnlib(*TRAIN, tmp_path / "store", "--dataset", "texas")
    damage(file)
    result = gnnlib("verify", "--store", tmp_path / "store", "--json")
    output = json.loads(result.stdout)
    assert (result.exit_code, output["mismatched"], output["skipped"]) == (1, 1, {})
    assert reason in result.stderr


@DAMAGE
@pytest.mark.parametrize("counted_before", [False, True])
def test_a_grid_trains_the_rest_and_then_fails_with_the_reason(
    tmp_path, monkeypatch, damage, reason, counted_before
):
    file, store = copy_texas(tmp_path, monkeypatch), tmp_path / "store"
    dataset_statistics(["texas"], train=counted_before, store=store)
    damage(file)
    with pytest.raises(WrongDataError, match=reason):
        collect([cell(dataset="texas"), cell(runs=1)], train=True, store=store, jobs=1)
    assert [(record["dataset"], record["state"]) for record in stored_runs(store)] == [("demo", "done")]
    assert collect([cell(dataset="texas")], store=store).cells["state"].tolist() == ["not-run"]
