"""What each profile trains for the Gapformer paper, and how it says so."""

import pandas as pd
import pytest

from gnnlib.errors import InputError
from gnnstudy.papers import beyond, gapformer
from gnnstudy.papers.gapformer_scope import settings_tried
from gnnstudy.papers.grids import OVERLAP, outline


def one(grid, model, dataset, profile="laptop", **overrides):
    (cell,) = grid(profile, models=[model], datasets=[dataset], **overrides)
    return cell


def widths(cell):
    return [settings["hidden"] for settings in cell.configs]


@pytest.mark.parametrize("grid", gapformer.NOTEBOOKS.values(), ids=gapformer.NOTEBOOKS)
def test_the_paper_profile_is_the_protocol_of_section_4(grid):
    for cell in grid("paper"):
        split = (
            (("data", "OGB's split by year, not a random one"),)
            if cell.dataset.startswith("ogbn-arxiv")
            else ()
        )
        assert (cell.runs, cell.search_runs, cell.departures, cell.over_budget) == (10, None, split, False)
        assert widths(cell) == [64, 128, 256]
        for settings in cell.configs:
            assert (settings["epochs"], settings["dropout"], settings["weight_decay"]) == (200, 0.5, 5e-4)


def test_the_tables_have_every_published_cell():
    cells = {(cell.model, cell.dataset) for cell in gapformer.table2() + gapformer.table3()}
    printed = gapformer.published("accuracy")
    assert set(zip(printed["model"], printed["dataset"], strict=True)) <= cells
    assert printed["model"].nunique() == 22
    assert {dataset for model, dataset in cells if model == "gt-full"} == set(gapformer.WEBKB)


def test_only_two_models_on_large_graphs_are_over_budget(monkeypatch):
    monkeypatch.setattr(gapformer, "FINISHED", {})
    nodes = gapformer.published("datasets").set_index("dataset")["nodes"]
    for cell in gapformer.table2() + gapformer.table3():
        assert cell.over_budget == (cell.model in ("graphormer", "ans-gt") and nodes[cell.dataset] > 5000)
        assert cell.runs >= 3
        assert {settings["epochs"] for settings in cell.configs} == {200}


def test_each_departure_is_worked_out():
    assert one(gapformer.table3, "gcn", "cornell-2020").departures == (
        ("search", "settings chosen on the first 2 runs"),
        OVERLAP,
    )
    assert one(gapformer.table3, "gat", "texas").departures == ()
    assert one(gapformer.table2, "gcn", "corafull", epochs=20).departures == (
        ("runs", "3 runs, not 10"),
        ("epochs", "20 epochs, not 200"),
        ("search", "hidden 64, not chosen from 64/128/256"),
    )
    short = one(gapformer.table3, "gcn", "texas", runs=1)
    assert (short.departures, list(short.search_seeds)) == ((("runs", "1 run, not 10"),), [0])


def test_the_ablations_share_the_default_run():
    default = one(gapformer.table3, "gapformer", "texas", "paper").configs[0]
    cells = [
        c
        for grid in (gapformer.figure5, gapformer.figure6, gapformer.figure7)
        for c in grid(datasets=["texas"])
    ]
    same = [cell.variant for cell in cells if cell.model == "gapformer" and cell.configs == (default,)]
    assert same == ["complete", "global SAGPool", "layers=1", "beta=1"]
    assert {(cell.dataset, cell.runs) for cell in gapformer.figure5()} == {
        ("texas", 10),
        ("citeseer", 5),
        ("pubmed", 5),
        ("cora", 5),
    }


def test_names_are_matched_and_unknown_ones_refused():
    assert one(gapformer.table3, "ANS_GT", "Cornell_2020").model == "ans-gt"
    assert gapformer.table3(models=["graphgps"]) == gapformer.table3(datasets=["cox2"]) == []
    for wrong in ({"models": ["gnc"]}, {"datasets": ["texsa"]}, {"profile": "huge"}):
        with pytest.raises(InputError, match="Unknown"):
            gapformer.table3(**wrong)


def test_a_users_model_joins_the_table(tmp_path, monkeypatch):
    (tmp_path / "grid_guest.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, d_in, d_out, hidden=16):\n"
        "        super().__init__()\n"
        "        self.linear = torch.nn.Linear(d_in, d_out)\n"
        "    def forward(self, x, edge_index):\n"
        "        return self.linear(x)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    cells = gapformer.table3(models=["default", "grid_guest:Net"], datasets=["texas"])
    assert cells[:-1] == gapformer.table3(datasets=["texas"])
    assert (cells[-1].model, widths(cells[-1])) == ("grid_guest:Net", [64, 128, 256])


@pytest.mark.parametrize("dataset", [*gapformer.SMALL, "actor"])
def test_an_added_model_gets_the_baselines_exact_protocol_on_the_smaller_graphs(dataset):
    added, baseline = (one(gapformer.table2, model, dataset) for model in ("sage", "gat"))
    assert (widths(added), added.runs, added.splits) == (widths(baseline), baseline.runs, baseline.splits)
    assert added.departures == baseline.departures == ()


def test_the_gap_to_the_paper_averages_the_graphs_on_which_both_models_have_runs():
    compared = pd.DataFrame(
        {
            "model": ["gapformer-no-pooling", "gapformer"] * 3,
            "dataset": ["texas", "texas", "actor", "actor", "cora", "cora"],
            "difference": [12, -3, 2, -1, 50, None],
        }
    )
    assert "+7.0 points without pooling and -2.0 with it" in gapformer.pooling_gap(compared)
    assert gapformer.pooling_gap(compared[compared["model"] == "gapformer"]) == ""


def runs_of(cells):
    return {(c.model, c.dataset): (c.configs, c.runs, c.search_seeds, c.splits) for c in cells}


@pytest.mark.parametrize("name", gapformer.STAGES)
def test_a_finished_stage_puts_exactly_its_cells_in_the_tables(name, monkeypatch):
    monkeypatch.setattr(gapformer, "FINISHED", {})
    before = runs_of(gapformer.table2() + gapformer.table3())
    monkeypatch.setattr(gapformer, "FINISHED", {name: ("cora", "photo")})
    cells = [cell for cell in gapformer.stage(name) if cell.dataset in ("cora", "photo")]
    assert runs_of(gapformer.table2() + gapformer.table3()) == before | runs_of(cells) != before
    assert {cell.splits for cell in cells} == {10}
    assert {departure.kind for cell in cells for departure in cell.departures} <= {"extra"}


def test_the_study_of_the_gain_trains_the_tables_four_candidates_and_three_controls():
    cells = beyond.pooling_gain()
    steps = [cell for cell in cells if cell.variant in beyond.STEPS]
    assert runs_of(steps) == runs_of(gapformer.stage("four candidates"))
    assert (len(steps), len(cells)) == (4 * 11, 4 * 11 + 3 * 6)
    for cell in cells:
        candidates = [(settings["hidden"], settings["lr"]) for settings in cell.configs]
        assert candidates == [(64, 0.001), (64, 0.01), (128, 0.005), (256, 0.0025)]
        assert (cell.runs, cell.splits) == (50 if cell.dataset in gapformer.SMALL else 10, 10)


def test_the_two_recipes_and_the_best_shots_default_have_one_rate(monkeypatch):
    monkeypatch.setattr(gapformer, "FINISHED", {"four candidates": ("texas",)})
    names = {"models": ["gapformer"], "datasets": ["texas"]}
    assert len({settings["lr"] for settings in one(gapformer.table3, "gapformer", "texas").configs}) == 4
    for cell in [*beyond.both_recipes(**names), beyond.best_shot(**names)[0]]:
        assert {settings["lr"] for settings in cell.configs} == {0.01}


@pytest.mark.parametrize(
    ("searched", "sentence"),
    [
        ([], "Gapformer ran at one learning rate, 0.01. It had one width on Cora, Photo."),
        (["cora"], "this may move. That search favours the paper. It had one rate and one width on Photo"),
        (["cora", "photo"], "Only Gapformer's learning rate was searched, which favours the paper."),
    ],
)
def test_a_caveat_says_where_the_rate_was_searched(searched, sentence):
    rows = [(name, 64, 0.01) for name in ("cora", "photo")] + [(name, 128, 0.005) for name in searched]
    runs = pd.DataFrame(rows, columns=["dataset", "hidden", "lr"]).assign(model="gapformer")
    assert sentence in settings_tried(runs)


def test_each_habit_changes_one_setting():
    cells = {
        cell.variant: cell.configs[0] for cell in beyond.habits_apart(models=["san"], datasets=["texas"])
    }
    changed = {name: dict(settings.items() - cells["neither"].items()) for name, settings in cells.items()}
    assert changed == {
        "neither": {},
        "scaled features": {"normalise": True},
        "directed edges": {"symmetrise": False},
        "whole recipe": {"normalise": True, "symmetrise": False},
    }


def test_an_outline_joins_the_cells_that_share_a_plan():
    cells = gapformer.table3(models=["gcn", "mlp", "gat"], datasets=["texas", "cornell"])
    assert outline(cells).to_numpy().tolist() == [
        ["gcn, mlp", "texas, cornell", 3, 10, 50],
        ["gat", "texas, cornell", 3, 10, 10],
    ]
