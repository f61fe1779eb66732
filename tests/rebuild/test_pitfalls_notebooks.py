"""The Pitfalls and beyond notebooks on stores other than the committed one, which nbval covers."""

import itertools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from gnnlib import metrics
from gnnlib.errors import InputError
from gnnlib.runs.collect import choose
from gnnstudy.papers import beyond, pitfalls
from gnnstudy.report.export import save_figure
from gnnstudy.report.findings import gather

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
RESULTS = Path(__file__).parents[2] / "results"
FIGURES = Path(__file__).parents[2] / "figures"
TABLES = [f"pitfalls/{path.stem}" for path in sorted(NOTEBOOKS.glob("pitfalls/table*.ipynb"))]


@pytest.mark.parametrize("name", [*TABLES, *pitfalls.NOTEBOOKS, *beyond.NOTEBOOKS])
def test_an_empty_store_supports_no_verdict(name, execute):
    claims = gather(execute(name)["nb"].figures)
    from_records = claims[~claims["claim"].str.contains("scores are possible")]  # arithmetic on the paper
    assert set(from_records["verdict"]) == {"not testable here"}
    assert set(from_records["ours"]) == {""}


def test_every_tied_pair_is_tested_for_divergence(execute):
    given = {"datasets": "demo", "models": "gcn,sage", "epochs": 2, "train": True, "jobs": 1}
    names = execute("pitfalls/fig3_divergent_metrics", similar=100.0, apart=0.0, **given)
    assert names["counts"].loc["demo", ["pairs", "ties"]].tolist() == [2, 2]
    assert names["together"]["runs"].tolist() == [3, 3]
    assert names["together"]["difference"].tolist() == pytest.approx(names["every"]["aware"].abs().tolist())


def test_a_gain_needs_both_configurations_on_the_same_seeds(execute, tmp_path, capsys):
    (tmp_path / "store/ogbg-molhiv").mkdir()
    for name in ("_statistics", "gcn", "sage"):
        lines = (RESULTS / f"ogbg-molhiv/{name}.jsonl").read_text(encoding="utf-8").splitlines(keepends=True)
        # Of the four-layer configurations, GCN keeps one seed and GraphSAGE none.
        lines = [
            line
            for line, run in zip(lines, map(json.loads, lines), strict=True)
            if run["kind"] != "run" or run["settings"]["layers"] != 4 or (name, run["seed"]) == ("gcn", 0)
        ]
        (tmp_path / f"store/ogbg-molhiv/{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    names = execute("pitfalls/fig3_divergent_metrics", datasets="ogbg-molhiv")
    auroc = names["runs_of"].query("model == 'gcn' and seed == 0").set_index("variant")["test_auroc"]
    gains = names["gains"].query("dataset == 'ogbg-molhiv' and metric == 'auroc'")
    assert gains[["model", "runs"]].to_numpy().tolist() == [["gcn", 1]]
    assert gains["ours"].iloc[0] == pytest.approx(100 * (auroc["L=3, add"] - auroc["L=4, add"]))
    assert "Left out (no paired runs): GraphSAGE on ogbg-molhiv." in capsys.readouterr().out


def code_cells(name):
    cells = json.loads((NOTEBOOKS / f"{name}.ipynb").read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def test_figure_2_says_why_it_leaves_a_dataset_out_and_its_frame_gives_its_table(execute, capsys):
    names = execute("pitfalls/fig2_auroc_and_auprc", datasets="texas,cox2", models="gcn", store=str(RESULTS))
    assert "Left out: Texas. This experiment needs exactly two classes" in capsys.readouterr().out
    obvious = 100 * names["chosen"].groupby("dataset")["test_auroc"].agg(["mean", "std"]).loc["cox2"]
    table = pd.read_csv(FIGURES / "pitfalls/fig2_auroc_and_auprc_scores.csv", index_col=["Dataset", "Model"])
    assert table.loc[("COX2", "GCN"), "AUROC"].startswith("{mean:.1f} ± {std:.1f}".format(**obvious))


def test_an_edited_figure_2_and_then_the_claims_change_no_committed_file(execute, tmp_path, monkeypatch):
    def committed():
        return {path: path.read_bytes() for path in tmp_path.glob("figures/*/*")}

    shutil.copytree(FIGURES, tmp_path / "figures", ignore=shutil.ignore_patterns("*.pdf"))
    before = committed()
    monkeypatch.delenv("GNNLIB_REBUILD_FIGURES")
    monkeypatch.setattr("gnnstudy.notebook.save_figure", save_figure)
    code = "\n".join(code_cells("pitfalls/fig2_auroc_and_auprc"))
    code = code.replace("store = None", f"store = {str(RESULTS)!r}")
    code, edited = code.replace("datasets = None", "datasets = 'cox2'"), {}
    exec(code.replace("results.chosen", 'choose(results.runs, "auprc")'), edited)
    claims = execute("beyond/claims")

    assert set(edited["chosen"]["selected_by"]) == {"auprc"}
    assert committed() == before
    assert {path.name for path in tmp_path.iterdir()} == {"figures", "store", "build"}
    assert (tmp_path / "build/figures/pitfalls/fig2_auroc_and_auprc.png").exists()

    axes = claims["figure"].axes
    drawn = [label.get_text().replace("\n", " ") for ax in axes for label in ax.get_yticklabels()]
    assert sorted(label.partition(" (shown")[0] for label in drawn) == sorted(claims["main"]["claim"])


@pytest.mark.parametrize(
    ("name", "models"),
    [
        ("pitfalls/fig1_accuracy_and_rare_classes", "sgformer"),
        ("pitfalls/fig4_validation_metric", "sgformer"),
        ("beyond/rankings", "gapformer,sage"),
        ("beyond/rare_classes", "sage"),
    ],
)
def test_one_metric_moves_the_table_the_figure_and_the_answer(name, models, execute):
    names = execute(name, metric="macro_f1", datasets="squirrel-filtered", models=models, store=str(RESULTS))
    words = " ".join(text.get_text() for text in names["figure"].findobj(Text)).lower()
    assert "macro f1" in words and "balanced accuracy" not in words

    runs = choose(names["results"].runs, "accuracy" if "fig1" in name else "macro_f1")
    expected = 100 * runs.groupby(["model", "variant"])["test_macro_f1"].mean()
    table = Path(f"{names['nb'].stem}_scores.csv").read_text(encoding="utf-8")
    assert all(f"{mean:.1f} ±" in table for mean in expected)

    answer = gather(names["nb"].figures).iloc[0]
    assert "The metric here is macro F1" in answer["caveat"] and not np.isnan(answer["estimate"])
    assert (
        ("judged only on" in answer["caveat"]) == (answer["finding"] == "not tested") == ("pitfalls" in name)
    )


def test_a_metric_of_two_classes_is_refused_on_more(execute):
    with pytest.raises(InputError, match="balanced_accuracy, macro_f1"):
        execute("pitfalls/fig1_accuracy_and_rare_classes", metric="auroc")


def test_the_check_by_hand_uses_nothing_of_ours_and_notices_another_interval(monkeypatch):
    code = "\n".join(code_cells("beyond/check_it_yourself"))
    assert "gnn" not in code.replace("fsgnn", "")
    monkeypatch.chdir(NOTEBOOKS / "beyond")
    with pytest.raises(AssertionError, match="is not"):
        exec(code.replace(" + 0.2 / 0.8", ""), {})


def test_the_floor_of_balanced_accuracy_is_the_worst_way_to_place_the_errors(execute):
    floor, sizes = execute("pitfalls/appendix_e_pairs")["least_balanced_accuracy"], np.array([5, 2, 3])
    for errors in range(11):
        ways = [way for way in itertools.product(*map(range, sizes + 1)) if sum(way) == errors]
        worst = min(np.mean(1 - np.array(way) / sizes) for way in ways)
        assert floor(1 - errors / 10, sizes / 10) == pytest.approx(worst)


def test_advice_names_only_the_kinds_of_task_that_were_asked_for(execute):
    names = execute("beyond/rare_classes", datasets="squirrel-filtered", models="sage", store=str(RESULTS))
    assert [each.split(" tasks")[0] for each in names["advice"]] == ["On multi-class"]


def test_advice_needs_a_clear_gain_and_discounts_a_fitted_threshold(execute):
    advised = execute("beyond/rare_classes", datasets="texas")["advised_remedy"]
    validation = pd.Series({"free": 0.6, "weighted": 0.7, "adjust": 0.8, "threshold": 0.9})

    def intervals(clear):
        low = [1.0 if name in clear.split() else -1.0 for name in validation.index]
        return pd.DataFrame({"low": low, "high": 5.0}, validation.index)

    for gaining, adding, expected in [
        ("", "", None),
        ("", "weighted", None),
        ("free weighted adjust", "", "free"),
        ("weighted adjust", "", "adjust"),
        ("free weighted adjust", "weighted", "weighted"),
        ("free weighted adjust threshold", "weighted adjust threshold", "adjust"),
        ("free weighted threshold", "threshold", "threshold"),
    ]:
        assert advised(intervals(gaining), intervals(adding).drop("free"), validation) == expected


def test_the_budget_curve_ends_at_the_winner(execute):
    given = {"datasets": "demo", "models": "mlp", "runs": 4, "epochs": 2, "train": True, "jobs": 1}
    names = execute("beyond/fair_baselines", **given)
    curve = names["curves"]
    assert curve["trials"].tolist() == list(range(1, 21))
    assert curve["validation"].is_monotonic_increasing
    on_search_splits = names["chosen"].query("search")["test_accuracy"]
    assert curve["test"].iloc[-1] == pytest.approx(100 * on_search_splits.mean())


@pytest.mark.parametrize(
    ("name", "claim"),
    [("gapformer/table4_cost", "trains faster"), ("beyond/hybrid_pooling", "twice the time")],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_times_from_different_hardware_give_no_ratio(name, claim, mixed, execute, monkeypatch):
    def cost(model, *_, **__):
        values = {"state": "done", "epochs": 5, "epoch_seconds": 1.0, "seconds": 200.0, "training_bytes": 1e6}
        made = {"hardware": model if mixed else "one machine", "versions": {}}
        return {"values": values, "provenance": made}

    monkeypatch.setattr("gnnstudy.runs.measure.cost", cost)
    claims = gather(execute(name, datasets="cora")["nb"].figures)
    untested = claims.loc[claims["claim"].str.contains(claim), "verdict"] == "not testable here"
    assert set(untested) == {mixed}


@pytest.mark.parametrize("count", [2, 100])
def test_long_class_names_stay_apart_and_inside_the_figure_of_a_users_graph(count):
    cells = code_cells("beyond/your_graph")
    names = [f"Customer complaint about billing: topic {i}, from $5 to $10 a month" for i in range(count)]
    y = np.arange(count)
    run = {"model": "gcn", "dataset": "d", "variant": "", "seed": 0, "split_checksum": "s"}
    run |= {"test_accuracy": 1.0, "test_macro_f1": 1.0, "test_tally": metrics.tally(y, y, count)}
    given = {"table": SimpleNamespace(runs=pd.DataFrame([run])), "rivals": ["gcn"], "metric": "macro_f1"}
    given["data"] = SimpleNamespace(classes=names, num_classes=count)
    with matplotlib.rc_context():
        exec("\n".join([cells[1], *(cell for cell in cells if "plot_class_f1" in cell)]), given)
        given["figure"].draw_without_rendering()
    labels = given["bottom"].get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == count
    assert all(first.y0 >= second.y1 for first, second in itertools.pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0


def test_equal_leads_on_a_users_small_graph_give_an_interval_with_a_width(execute, tmp_path):
    y = np.arange(60) % 2
    nodes, edges = tmp_path / "nodes.csv", tmp_path / "edges.csv"
    pd.DataFrame({"id": range(60), "label": y, "size": 10 * y + np.linspace(0, 1, 60)}).to_csv(nodes)
    pd.DataFrame({"source": range(58), "target": range(2, 60)}).to_csv(edges)
    names = execute("beyond/your_graph", nodes=nodes, edges=edges, models="sage", runs=3, epochs=10)
    (lead,) = names["over_trees"].itertuples()
    assert lead.low < lead.difference == 0 < lead.high
