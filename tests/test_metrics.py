import doctest
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from gnnlib import metrics
from gnnlib.metrics import METRICS, baselines, per_class, scores, tally


def scored(y, predicted, n_classes, margin=None):
    return scores(
        tally(np.array(y), np.array(predicted), n_classes, None if margin is None else np.array(margin))
    )


@pytest.mark.filterwarnings("ignore::UserWarning")  # scikit-learn's remarks on absent classes
@hypothesis_settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_counting_scores_agree_with_scikit_learn(pairs):
    y, predicted = np.array(pairs).T
    counts, present = tally(y, predicted, 5), np.unique(y)
    result = scores(counts)
    assert result["accuracy"] == pytest.approx(sk.accuracy_score(y, predicted))
    assert result["balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(y, predicted))
    assert result["macro_f1"] == pytest.approx(sk.f1_score(y, predicted, labels=present, average="macro"))
    correlation = pytest.approx(sk.matthews_corrcoef(y, predicted)) if len(present) > 1 else None
    assert metrics.mcc(counts) == correlation
    expected = sk.precision_recall_fscore_support(y, predicted, labels=present, zero_division=np.nan)
    rows = [row for row in per_class(counts) if row["support"]]
    for name, values in zip(["precision", "recall", "f1", "support"], expected, strict=True):
        np.testing.assert_allclose(np.array([row[name] for row in rows], dtype=float), values)


@hypothesis_settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-2, 2) | st.floats(-9, 9)), max_size=40))
def test_ranking_scores_agree_with_scikit_learn_with_ties(rows):
    y, margin = map(np.array, zip((0, 0), (1, 1), *rows, strict=True))
    result = scored(y, (margin > 0).astype(int), 2, margin)
    assert result["auroc"] == pytest.approx(sk.roc_auc_score(y, margin))
    assert result["auprc"] == pytest.approx(sk.average_precision_score(y, margin))


@pytest.mark.parametrize("absent", [False, True])
def test_macro_auroc_agrees_with_scikit_learn_with_ties(absent):
    rng = np.random.default_rng(0)
    y = rng.choice([0, 1, 3] if absent else 4, 200)
    votes = np.array([rng.multinomial(5, 0.15 + 0.4 * np.eye(4)[label]) for label in y]) / 5
    expected = np.mean([sk.roc_auc_score(y == index, votes[:, index]) for index in np.unique(y)])
    assert metrics.macro_auroc(y, votes) == pytest.approx(expected)
    if not absent:
        assert expected == pytest.approx(sk.roc_auc_score(y, votes, multi_class="ovr"))
    assert metrics.macro_auroc(np.zeros(200, int), votes) is None


@hypothesis_settings(max_examples=60)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.3, 1]) | st.floats(0, 1)), min_size=1))
def test_calibration_agrees_with_scikit_learn_at_the_edges_of_bins(rows):
    happened, probability = map(np.array, zip(*rows, strict=True))
    bins = metrics.calibration_bins(probability, happened)
    sizes, expected, observed = bins[:, bins[0] > 0]
    share, mean = calibration_curve(happened, probability, pos_label=True, n_bins=10)
    np.testing.assert_allclose([observed / sizes, expected / sizes], [share, mean])
    assert metrics.calibration_error(bins) == pytest.approx(np.average(abs(share - mean), weights=sizes))


def test_each_metric_has_its_own_name():
    counts = tally(np.array([0, 0, 0, 1]), np.zeros(4, int), 2, np.array([0.1, 0.2, 0.3, 0.4]))
    assert scores(counts) == pytest.approx(dict(zip(METRICS, [0.75, 0.5, 3 / 7, 1, 1], strict=True)))
    assert [row["f1"] for row in per_class(counts)] == pytest.approx([6 / 7, 0])
    assert per_class(counts)[1]["precision"] is None
    assert json.loads(json.dumps(counts)) == counts


def test_an_absent_class_has_no_scores_and_is_not_averaged():
    counts = tally(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2]), 3)
    assert scores(counts)["balanced_accuracy"] == 0.75
    assert scores(counts)["macro_f1"] == pytest.approx(5 / 6)
    assert per_class(counts)[2] == {"class": 2, "support": 0, "precision": None, "recall": None, "f1": None}


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_cannot_be_ranked(label):
    result = scored([label] * 3, [0, 0, 1], 2, [0.1, 0.2, 0.9])
    assert result["auroc"] is None and result["auprc"] is None


def test_no_rows_give_no_scores():
    assert scores(tally(np.zeros(0, int), np.zeros(0, int), 2, np.zeros(0))) == dict.fromkeys(METRICS)


def test_auprc_is_not_a_trapezoid():
    assert scored([1] * 3 + [0] * 97, [0] * 100, 2, [0.2] * 100)["auprc"] == pytest.approx(0.03)


def test_large_logits_do_not_tie():
    assert scored([0, 0, 1, 1], [1] * 4, 2, np.float32([18, 19, 20, 21]))["auroc"] == 1


@pytest.mark.parametrize("support", [[9700, 300], [1000, 0, 6000, 3000]])
def test_baselines_are_what_guessing_scores(support):
    y, rng = np.repeat(np.arange(len(support)), support), np.random.default_rng(0)
    expected = baselines(support)
    constant = scored(y, np.full(len(y), np.argmax(support)), len(support), np.zeros(len(y)))
    assert expected["majority"] == pytest.approx(constant)
    guessed = scored(y, rng.choice(np.unique(y), len(y)), len(support), rng.random(len(y)))
    assert expected["chance"] == pytest.approx(guessed, abs=0.04)


def test_the_docstring_example_runs():
    result = doctest.testmod(metrics)
    assert result.attempted and not result.failed
