"""Records of release 0.1.0 whose recipe or customary metric has since been corrected.

Each line of `fixtures/release/corrected` was copied from that commit's `results/`.
"""

import shlex
from pathlib import Path

import pytest

from gnnlib.data.catalog import DATASETS
from gnnlib.papers.recipes import recipe_settings
from gnnlib.runs.collect import collect
from gnnlib.runs.records import command
from gnnlib.runs.spec import Cell, run_key
from gnnlib.runs.store import Store
from gnnstudy.papers.grids import customary_metric
from gnnstudy.runs.export import run_table

STORE = Path(__file__).parents[1] / "fixtures" / "release" / "corrected"
RECORDS = {record["model"]: record for record in Store(STORE)}


def repeated(line):
    """Give the key of the run that a command would train, and the metric that would pick its epoch."""
    words = shlex.split(line)[2:]
    pairs = list(zip(words[::2], words[1::2], strict=True))
    flags, given = dict(pairs), dict(value.split("=") for flag, value in pairs if flag == "--set")
    info = DATASETS[flags["--dataset"]]
    settings = recipe_settings(flags["--model"], flags["--dataset"], info.level, None, given)
    key = run_key(flags["--model"], settings, int(flags["--seed"]), info.checksum)
    return key, flags.get("--select", info.metric)


def test_an_old_record_of_mixhop_is_not_taken_for_the_corrected_run_and_its_command_repeats_it():
    record = RECORDS["mixhop"]
    corrected = Cell("mixhop", "texas", (recipe_settings("mixhop", "texas", "node"),), 1)
    assert list(collect([corrected], store=STORE).cells["state"]) == ["not-run"]
    assert repeated(command(record)) == (record["key"], "accuracy")


def test_every_binary_dataset_of_the_catalog_is_judged_by_auroc():
    for name, info in DATASETS.items():
        assert info.metric == customary_metric(name) == ("auroc" if info.n_classes == 2 else "accuracy")


@pytest.mark.parametrize(("select", "metric", "epoch"), [(None, "auroc", 33), ("accuracy", "accuracy", 34)])
def test_an_old_record_of_cox2_is_exported_and_traced_by_the_metric_of_its_command(select, metric, epoch):
    record = RECORDS["graphgps"]
    assert record["metric"] == "accuracy"
    cell = Cell("graphgps", "cox2", (record["settings"],), 1, metric=metric, first_seed=record["seed"])
    exported = run_table(Store(STORE), {}, select).query("dataset == 'cox2'")
    for table in (exported, collect([cell], store=STORE).trace("graphgps", "cox2")):
        (row,) = table.itertuples()
        assert (row.selected_by, row.epoch) == (metric, epoch)
        assert repeated(row.command) == (record["key"], metric)
