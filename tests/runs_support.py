"""What the tests of runs share: a quick grid, a way to read a store, and a way to call the command."""

import json
from pathlib import Path

from click.testing import CliRunner

from gnnlib.cli import main
from gnnlib.papers.recipes import recipe_settings
from gnnlib.runs.identity import model_entry
from gnnlib.runs.spec import Cell

FORMAT_1 = Path(__file__).parent / "fixtures" / "format1"


def settings(model="mlp", **overrides):
    return recipe_settings(model_entry(model), "demo", "node", None, {"epochs": 6} | overrides)


def cell(model="mlp", dataset="demo", runs=2, configs=None, **fields):
    return Cell(
        model, dataset, tuple(settings(model, **config) for config in configs or [{}]), runs, **fields
    )


def stored_runs(store):
    """Read without gnnlib, as any other tool would."""
    lines = [line for file in sorted(store.glob("*/*.jsonl")) for line in file.read_text().splitlines()]
    return [record for record in map(json.loads, lines) if record["kind"] == "run"]


def results_of(store):
    return {record["key"]: (record["losses"], record["selected"]) for record in stored_runs(store)}


def contents(store):
    return {str(file.relative_to(store)): file.read_bytes() for file in store.glob("*/*")}


def tamper(file, change, line=0):
    records = [json.loads(text) for text in file.read_text().splitlines()]
    change(records[line])
    file.write_text("".join(json.dumps(record) + "\n" for record in records))


def gnnlib(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def train(store, *words, model="mlp"):
    return gnnlib(
        "train", "--model", model, "--dataset", "demo", "--set", "epochs=6", "--store", store, *words
    )
