"""Paired intervals and the rule for verdicts, against scipy and cases worked by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gnnlib.errors import InputError
from gnnlib.report.statistics import (
    CLOSE,
    FAILS,
    HOLDS,
    UNTESTED,
    describe,
    intervals,
    pair,
    verdict,
    verdicts,
)
from gnnstudy.report.evidence import cost_ratio, exact, slope


def runs(scores, model="a", dataset="texas", splits=None):
    splits = range(len(scores)) if splits is None else splits
    columns = {"seed": range(len(scores)), "split_checksum": [f"s{i}" for i in splits], "score": scores}
    return pd.DataFrame(columns).assign(model=model, dataset=dataset, variant="")


def against_zero(points, **kwargs):
    return pair(runs(np.array(points) / 100, **kwargs), runs([0] * len(points), **kwargs), "score")


def bounds(*rows):
    return pd.DataFrame(rows, columns=["low", "high"])


def test_runs_pair_by_seed_whatever_their_order():
    pairs = pair(runs([0.5, 0.6, 0.9, 0.1]), runs([0.4, 0.6, 0.6], "b").iloc[::-1], "score")
    assert pairs["difference"].tolist() == pytest.approx([10, 0, 30])
    assert set(pairs["model_rival"]) == {"b"}


def test_equal_differences_vary_as_if_one_were_a_test_example_away():
    first, second = runs([0.6] * 4).assign(step=2.5), runs([0.5] * 4, "b")
    reach = stats.t.isf(0.025, 3) * np.std([10, 10, 10, 12.5], ddof=1) * np.sqrt(1 / 4 + 1 / 4)
    table = intervals(pair(first, second, "score"))
    assert table[["low", "high"]].iloc[0].tolist() == pytest.approx([10 - reach, 10 + reach])


def test_runs_on_different_splits_are_refused():
    with pytest.raises(InputError, match=r"seed 1 on texas .* different splits"):
        pair(runs([0.5, 0.6]), runs([0.5, 0.6], "b", splits=[0, 7]), "score")


def test_several_rows_for_a_seed_are_refused():
    with pytest.raises(InputError, match="several rows for one seed"):
        pair(pd.concat([runs([0.5]), runs([0.6])]), runs([0.5], "b"), "score")


def test_overlapping_splits_widen_the_plain_interval():
    points = np.random.default_rng(0).normal(1, 2, 10)
    plain = stats.ttest_1samp(points, 0).confidence_interval()
    (row,) = intervals(against_zero(points)).itertuples()
    assert row.difference == pytest.approx(points.mean())
    assert (row.high - row.low) / (plain.high - plain.low) == pytest.approx(np.sqrt(1 + 10 * 0.2 / 0.8))


def test_one_split_gives_the_plain_interval_over_seeds():
    (row,) = intervals(against_zero([1, 2, 6], splits=[0, 0, 0])).itertuples()
    assert (row.low, row.high) == pytest.approx(stats.ttest_1samp([1, 2, 6], 0).confidence_interval())


def test_a_second_pass_over_the_splits_is_not_new_evidence():
    twice = intervals(against_zero([1, 2, 6] * 2, splits=[0, 1, 2] * 2))
    pd.testing.assert_frame_equal(twice, intervals(against_zero([1, 2, 6])))


def test_intervals_of_one_table_are_widened_together():
    pairs = pd.concat([against_zero([1, 2, 6], dataset=name, splits=[0] * 3) for name in "wxyz"])
    expected = stats.ttest_1samp([1, 2, 6], 0).confidence_interval(1 - 0.05 / 4)
    assert intervals(pairs)["low"].tolist() == pytest.approx([expected.low] * 4)


def test_the_average_over_datasets_is_welchs():
    x, y = [1.0, 2, 6], [0.0, 1, 1, 3, 2]
    each = {"x": x, "y": y, "too few": [90]}
    pairs = pd.concat([against_zero(v, dataset=name, splits=[0] * len(v)) for name, v in each.items()])
    welch = stats.ttest_ind(x, -np.array(y), equal_var=False).confidence_interval()
    (row,) = intervals(pairs, []).itertuples()
    assert (row.runs, row.low, row.high) == pytest.approx((3, welch.low / 2, welch.high / 2))


def test_a_model_with_fewer_runs_stays_out_of_an_average_but_keeps_its_own_row():
    rivals = pd.concat([runs([0.5, 0.6, 0.4, 0.5, 0.6], "b"), runs([0.1, 0.2, 0.1], "slow")])
    pairs = pair(runs([0.7] * 5), rivals, "score")
    pd.testing.assert_frame_equal(intervals(pairs), intervals(pairs[pairs["model_rival"] == "b"]))
    assert intervals(pairs)["difference"].item() == pytest.approx(18)
    assert intervals(pairs, ["model_rival"])["runs"].tolist() == [5, 3]


def test_intervals_keep_their_confidence_where_test_sets_overlap():
    rng, wrong, plain_wrong = np.random.default_rng(0), 0, 0
    for _ in range(200):
        gain = rng.normal(size=200)  # per node, and zero on average in the population
        points = [rng.choice(gain, 40, replace=False).mean() for _ in range(10)]
        wrong += verdict(intervals(against_zero(points))) != CLOSE
        plain_wrong += stats.ttest_1samp(points, 0).pvalue < 0.05
    assert wrong <= 16 < 40 <= plain_wrong


@pytest.mark.parametrize("points", [[], [5], [5, 5.1]])
def test_under_three_runs_test_nothing(points):
    assert (
        verdict(intervals(against_zero(points))) == verdict(intervals(against_zero(points), [])) == UNTESTED
    )


def test_identical_runs_are_too_close_to_call():
    assert verdict(intervals(against_zero([0, 0, 0]))) == CLOSE


def test_the_rule():
    table = bounds((1, 2), (-1, 1), (-2, -1), (np.nan, np.nan))
    assert verdicts(table).tolist() == [HOLDS, CLOSE, FAILS, UNTESTED]
    assert verdicts(table, below=0).tolist() == [FAILS, CLOSE, HOLDS, UNTESTED]
    assert verdicts(table, above=1.5).tolist() == [CLOSE, FAILS, FAILS, UNTESTED]
    assert [verdict(table.iloc[rows]) for rows in ([0, 3], [0, 1], [0, 1, 2])] == [HOLDS, CLOSE, FAILS]
    assert [verdict(table.iloc[rows], some=True) for rows in ([0, 2], [1, 2], [2])] == [HOLDS, CLOSE, FAILS]
    assert [exact(True), exact(False), exact(None)] == [HOLDS, FAILS, UNTESTED]


def test_costs_and_slopes():
    ratios = pd.DataFrame([cost_ratio(3, 2), cost_ratio(2.2, 2), cost_ratio(1, 2)])
    assert verdicts(ratios, above=1).tolist() == [HOLDS, CLOSE, FAILS]
    slopes = pd.DataFrame([slope([1, 2, 4], [3, 6, 12]), slope([1, 2, 4], [1, 4, 16]), slope([1, 2], [1, 2])])
    assert verdicts(slopes, below=1.25).tolist() == [HOLDS, FAILS, UNTESTED]


def test_a_mean_is_never_written_as_negative_zero():
    table = pd.DataFrame({"difference": [-0.01, 2], "low": [-1.26, np.nan], "high": [1.24, np.nan]})
    assert describe(table).tolist() == ["+0.0 [-1.3, +1.2]", "+2.0"]


def test_a_bound_that_rounds_to_zero_shows_which_verdict_it_gives():
    table = pd.DataFrame(
        [(0.6, -0.01, 1.2), (0.6, 0.01, 1.2), (-0.6, -1.2, 0.01), (-0.6, -1.2, -0.01)],
        columns=["difference", "low", "high"],
    )
    assert dict(zip(describe(table), verdicts(table), strict=True)) == {
        "+0.6 [-0.0, +1.2]": CLOSE,
        "+0.6 [+0.0, +1.2]": HOLDS,
        "-0.6 [-1.2, +0.0]": CLOSE,
        "-0.6 [-1.2, -0.0]": FAILS,
    }
