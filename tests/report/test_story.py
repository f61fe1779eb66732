"""The front page's sentences follow the saved results, whichever way those fall."""

import pandas as pd
import pytest

from gnnstudy.papers.gapformer import COVERED
from gnnstudy.report.claims import claim, claim_table
from gnnstudy.report.findings import to_csv
from gnnstudy.report.story import main_claims, outcome, story, unfinished
from gnnstudy.report.style import model_label


def judged(text, low, high, **details):
    evidence = pd.DataFrame({"difference": [(low + high) / 2], "low": low, "high": high})
    return claim(text, evidence, main=True, **details)


def save(figures, *, lead=(-2, -1), own=-1, rivals=3, f1=(20, 30), architecture=None, exact=()):
    """A study in which every published score is 80, except 75 without pooling."""
    claims = {
        "gapformer": [judged("Gapformer leads", *lead, caveat="One rate. A detail. It was undecided.")],
        "pitfalls": [
            judged("Accuracy overstates", 4, 6, test_fixed="before"),
            judged("The smallest class", *f1, caveat="One rate."),
            judged("The paper's tied configurations", -1, 1, published=[5]),
        ],
    }
    for source, rows in claims.items():
        (figures / source).mkdir()
        (figures / source / "table_claims.csv").write_text(to_csv(claim_table(rows)), encoding="utf-8")
    ours = {"gapformer": own, "gapformer-local": 0, "gapformer-no-pooling": -2, "gcn": rivals, "det": 19}
    scores = pd.DataFrame(
        {
            "table": "Gapformer Table 2",
            "model": model,
            "dataset": graph,
            "published": 75 if model == "gapformer-no-pooling" else 80,
            "ours": 80 + gap,
            "runs": 10,
            "exact": graph in exact and model != "det",
        }
        for model, gap in ours.items()
        for graph in COVERED
    )
    (figures / "beyond").mkdir()
    scores.to_csv(figures / "beyond/coverage.csv")
    parts = pd.DataFrame({"dataset": COVERED, "variant": "AGP-G", "part": "Architecture"})
    parts["difference"] = parts["dataset"].map(architecture or {})
    parts.to_csv(figures / "beyond/where_the_gain_comes_from.csv")
    return figures


@pytest.mark.parametrize(
    ("findings", "verb"),
    [
        (["not tested"], "is not tested"),
        (["reproduced", "not tested"], "reproduces"),
        (["reproduced, but smaller"], "reproduces in part"),
        (["reproduced", "contradicted"], "reproduces in part"),
        (["not reproduced", "contradicted"], "does not reproduce"),
        (["inconclusive", "contradicted"], "is not confirmed"),
    ],
)
def test_several_findings_become_one_verb(findings, verb):
    assert outcome(pd.DataFrame({"finding": findings})) == verb


@pytest.mark.parametrize(
    ("study", "opening"),
    [
        ({}, "does not reproduce, mostly because the baselines score higher here.**"),
        ({"own": -3, "rivals": -1}, "does not reproduce, mostly because it scores lower here.**"),
        ({"own": -3}, "does not reproduce, because the baselines score higher here and it scores lower.**"),
        ({"own": 4}, "does not reproduce.** On average it scores 4.0 points above its paper"),
        ({"lead": (1, 2)}, "reproduces.** On average it scores 1.0 points below its paper"),
    ],
)
def test_the_cause_follows_the_scores(tmp_path, study, opening):
    assert story(save(tmp_path, **study), "").startswith(f"**Gapformer's lead {opening}")


def test_the_story_gives_the_means_and_leaves_out_an_approximate_model(tmp_path):
    told = story(save(tmp_path, architecture={"texas": 2, "cora": 5}), "")
    assert "the baselines 3.0 points above theirs" in told
    assert "+1.0 points here if global and +2.0 if local, against a published +5.0 and +5.0" in told
    assert "3.5 points below Gapformer without pooling on the 2 of 11 graphs finished" in told
    assert "warning reproduces.** Accuracy lies 5.0 points above" in told and "F1 is 25 points below" in told
    assert "differ on another does not reproduce" in told


def test_no_cause_is_given_without_its_evidence(tmp_path):
    told = story(save(tmp_path, f1=(-1, 1)), "")
    assert "warning reproduces in part" in told
    assert "rare classes" not in told and "architecture" not in told


def test_the_story_says_what_pooling_gives_with_scaled_features_once_both_sides_have_runs(tmp_path):
    path = save(tmp_path) / "beyond/why_the_baselines_were_weak_apart.csv"
    rows = {model_label("gapformer"): [77, 70], model_label("gapformer-no-pooling"): [78, 58]}
    scores = pd.DataFrame(rows, ["neither", "scaled features"]).T
    scores.to_csv(path)
    gains = pd.DataFrame({"scaled features": {model_label("gapformer"): "+12.0 [+2.0, +22.0]"}})
    gains.to_csv(path.with_stem(f"{path.stem}_pooling"))
    told = story(tmp_path, "")
    assert "worth +12.0 \\[+2.0, +22.0\\] on small heterophilic graphs" in told and "Post hoc" in told
    assert "as scores move by -7 with it and -20 without" in told
    scores.head(1).to_csv(path)
    assert "normalised" not in story(tmp_path, "")


def test_a_caveat_stands_once_under_the_table_and_a_late_test_is_marked(tmp_path):
    *_, lead, accuracy, smallest, _, _, notes = main_claims(save(tmp_path), "").splitlines()
    assert lead.endswith("| -1.5 \\[-2.0, -1.0\\] | **contradicted**<sup>†,1,2</sup> |")
    assert accuracy.endswith("**reproduced** |") and smallest.endswith("<sup>†,1</sup> |")
    assert notes.endswith("<sup>1</sup>One rate. <sup>2</sup>It was undecided.")


def test_the_limits_name_the_graphs_that_lack_runs(tmp_path):
    done = [graph for graph in COVERED if graph not in ("actor", "photo")]
    limits = unfinished(save(tmp_path, exact=COVERED, architecture=dict.fromkeys(done, 1)))
    assert "Of 55 published scores we reran 55, and 44 at" in limits
    assert "pooling is unfinished on Actor, Photo." in limits and limits.count("is unfinished") == 1


@pytest.mark.parametrize(("caveat", "named"), [("Without Actor.", True), ("", False)])
def test_the_limits_name_unfinished_controls(tmp_path, caveat, named):
    save(tmp_path, architecture=dict.fromkeys(COVERED, 1))
    control = claim_table([judged("Tokens beat constants", 1, 2, caveat=caveat)])
    (tmp_path / "beyond/where_the_gain_comes_from_claims.csv").write_text(to_csv(control), encoding="utf-8")
    assert ("controls" in unfinished(tmp_path)) == named


def test_without_scores_there_is_no_story(tmp_path):
    assert story(tmp_path, "").startswith("Too few scores")
    path = save(tmp_path) / "beyond/coverage.csv"
    pd.read_csv(path).assign(ours=None).to_csv(path)
    assert story(tmp_path, "").startswith("Too few scores")


@pytest.mark.parametrize(("low", "doubted"), [(-1, True), (1, False)])
def test_a_gap_between_the_architectures_is_doubted_while_its_test_is_inconclusive(tmp_path, low, doubted):
    figures = save(tmp_path, architecture={"texas": 4})
    test = judged("Without pooling, Gapformer's layer leads GT on heterophilic graphs", low, 8 - low)
    (figures / "beyond/where_the_gain_comes_from_claims.csv").write_text(to_csv(claim_table([test])))
    assert ("that gap may be noise" in story(figures, "")) == doubted


def test_the_doubt_names_the_only_kind_of_graph_on_which_it_holds(tmp_path):
    figures = save(tmp_path, architecture={"texas": 4})
    start, lows = "Without pooling, Gapformer's layer leads GT on", {"homophilic": 1, "heterophilic": -1}
    tests = claim_table(judged(f"{start} {kind} graphs", low, 8) for kind, low in lows.items())
    (figures / "beyond/where_the_gain_comes_from_claims.csv").write_text(to_csv(tests))
    assert "; on heterophilic graphs that gap may be noise." in story(figures, "")


def test_a_bound_just_below_zero_keeps_its_sign_on_the_front_page(tmp_path):
    assert "\\[-0.0, +0.4\\]" in main_claims(save(tmp_path, lead=(-0.02, 0.4)), "")
