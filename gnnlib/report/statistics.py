"""Differences paired by split, their intervals, and the rule for verdicts, as `docs/methods.md` states it.

Scores come in as fractions, as the records hold them. Differences go out in points, 100 times that.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from gnnlib.errors import InputError

HOLDS, FAILS, CLOSE, UNTESTED = "holds", "does not hold", "too close to call", "not testable here"

CONFIDENCE = 0.95
MIN_RUNS = 3
CASE = ("model", "variant", "model_rival", "variant_rival")  # what tells apart the rows of one split

# The share of a dataset that one test set holds, which is also the share that two test sets have in common.
TEST_SHARE = 0.2
TEST_SHARES = {
    "amazon-ratings": 0.25,
    "amazon-ratings-partial": 0.25,
    "questions": 0.25,
    "minesweeper": 0.25,
    "tolokers": 0.25,
    "cox2": 0.1,
    "collab": 0.1,
}


def pair(first: pd.DataFrame, second: pd.DataFrame, column: str, *, on: Sequence[str] = ()) -> pd.DataFrame:
    """`first` minus `second` in `column`, for runs that agree in dataset, seed and the columns `on`.

    Each side has one row per cell and seed, as `choose` returns. Where a side holds several models or
    variants, each meets all of the other side's, and those of `second` are `model_rival` and `variant_rival`.
    A column `step` of `first` is kept for `intervals`.
    """
    keys = ["dataset", *on, "seed"]
    names = [name for name in ("model", "variant") if name not in keys and name in first and name in second]
    for side in (first, second):
        if side.duplicated(keys + names).any():
            raise InputError(
                "A cell has several rows for one seed, so its runs cannot be paired. "
                "Keep one configuration and one selection metric first, as choose() does."
            )
    kept = [*keys, *names, "split_checksum", column]
    pairs = first[[*kept, *first.filter(["step"])]].merge(second[kept], on=keys, suffixes=("", "_rival"))
    differing = pairs[pairs["split_checksum"] != pairs["split_checksum_rival"]]
    if len(differing):
        raise InputError(
            f"The runs of seed {differing['seed'].iloc[0]} on {differing['dataset'].iloc[0]} were scored on "
            "different splits, so they cannot be paired. Train both sides on the same data and masks."
        )
    pairs["difference"] = 100 * (pairs[column].astype(float) - pairs[f"{column}_rival"].astype(float))
    return pairs.drop(columns="split_checksum_rival").dropna(subset="difference")


def lead(
    chosen: pd.DataFrame,
    first: Collection[str],
    second: Collection[str],
    column: str = "test_accuracy",
    *,
    of: str = "model",
) -> pd.DataFrame:
    """Pair the `chosen` runs of the models `first` with those of `second`; or of variants, by `of`.

    Where a split has several seeds, their mean stands for it, so both sides may have any number.
    """
    runs = split_means(chosen, column)
    return pair(runs[runs[of].isin(first)], runs[runs[of].isin(second)], column)


def split_means(chosen: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """One row for each cell and split: its first run, with `columns` averaged over that split's seeds.

    A dataset with a single split keeps all its runs, since there the seeds are all that varies.
    """
    runs = (
        chosen.reset_index(drop=True).sort_values("seed", kind="stable").astype(dict.fromkeys(columns, float))
    )
    resampled = runs.groupby("dataset")["split_checksum"].transform("nunique") > 1
    splits = runs[resampled].groupby(["model", "dataset", "variant", "split_checksum"])
    runs.loc[resampled, list(columns)] = splits[list(columns)].transform("mean")
    later = splits.cumcount() > 0
    return runs.drop(later.index[later]).sort_index()


def score_steps(runs: pd.DataFrame) -> list[float]:
    """The points that one test example is worth in each of `runs`: the column `step` of `intervals`."""
    return [100 / sum(tally["support"]) for tally in runs["test_tally"]]


def with_one_split(runs: pd.DataFrame) -> list[str]:
    """The datasets on which all of `runs` share a split, so that only the seed varies."""
    splits = runs.groupby("dataset", sort=False)["split_checksum"].nunique()
    return list(splits.index[splits == 1])


def intervals(
    pairs: pd.DataFrame, by: Sequence[str] = ("dataset",), *, p_values: bool = False
) -> pd.DataFrame:
    """A row per group of `by`: `runs`, the mean `difference`, and its interval from `low` to `high`.

    The intervals hold together with 95% confidence over the rows (Bonferroni).
    Rows of a group that share a split are averaged first, and a group's datasets weigh equally, so `by=[]`
    gives one row for the average of everything. `runs` is the fewest on any dataset. An average leaves out
    models with fewer runs on a dataset than others have, and datasets with under three runs; a group with
    no other has no interval. Unless the rows are by dataset, `datasets` names those that count, `left_out`
    the models that do not, `opposite` the datasets and models whose own mean has the other sign, and
    `one_split` the datasets on which only the seed varies.
    `p_values` adds the two-sided `p`, and `p_adjusted`, which is below 0.05 where the interval excludes zero.
    `pairs` may have a column `step`, the points that one test example is worth, as a floor on their spread.
    """
    pairs = pairs.reset_index(drop=True)
    groups: list[tuple[Any, pd.DataFrame]] = []
    if by:
        groups = list(pairs.groupby(list(by), sort=False))
    elif len(pairs):
        groups = [((), pairs)]
    rows = [(*key, *_estimate(group)) for key, group in groups]
    table = pd.DataFrame(rows, columns=[*by, "datasets", "runs", "difference", "error", "freedom"])
    table = table.astype({"runs": int, "difference": float, "error": float, "freedom": float})
    comparisons = max(int(table["error"].notna().sum()), 1)
    reach = table["error"] * stats.t.isf((1 - CONFIDENCE) / 2 / comparisons, table["freedom"].to_numpy())
    table["low"], table["high"] = table["difference"] - reach, table["difference"] + reach
    if p_values:
        t = (table["difference"].abs() / table["error"]).fillna(0)  # equal scores give 0 / 0
        table["p"] = 2 * stats.t.sf(t.to_numpy(), table["freedom"].to_numpy())
        table["p_adjusted"] = (comparisons * table["p"]).clip(upper=1)
    table = table.drop(columns=["error", "freedom"])
    if "dataset" in by:
        return table.drop(columns="datasets")
    remarks = []
    for (_, group), row in zip(groups, table.to_dict("records"), strict=True):
        counted = group[group["dataset"].isin(row["datasets"].split(", "))]
        one_split = ", ".join(with_one_split(counted[_whole(counted)]))
        remarks.append((_left_out(counted), _opposite(counted, row["difference"]), one_split))
    return table.join(pd.DataFrame(remarks, columns=["left_out", "opposite", "one_split"], dtype=str))


def _whole(pairs: pd.DataFrame) -> pd.Series:
    """Whether each pair is of models that have as many runs on its dataset as any.

    A model with only the first splits would move those alone, and pass for a difference between splits.
    """
    seeds = pairs.groupby(["dataset", *pairs.filter(CASE)], dropna=False)["seed"].transform("nunique")
    return seeds == seeds.groupby(pairs["dataset"]).transform("max")


def _left_out(pairs: pd.DataFrame) -> str:
    whole = _whole(pairs)
    names = []
    for dataset, own in pairs.groupby("dataset", sort=False):
        for side in own.filter(CASE):
            dropped = set(own[side]) - set(own[whole[own.index]][side])
            names += [f"{name} on {dataset}" for name in sorted(dropped)]
    return ", ".join(names)


def _opposite(pairs: pd.DataFrame, mean: float) -> str:
    """The parts of a mean that have the other sign: by name if they are few, and otherwise counted."""
    pairs = pairs[_whole(pairs)]
    varying = [name for name in (*pairs.filter(CASE), "dataset") if pairs[name].nunique() > 1]
    if not varying:
        return ""
    parts = pairs.groupby(varying, sort=False, as_index=False)["difference"].mean()
    against = parts.loc[(parts["difference"] * mean).round(10) < 0, varying]
    if against.empty:
        return ""
    names = "; ".join(", ".join(filter(None, part)) for part in against.itertuples(index=False))
    return f"{len(against)} of {len(parts)}" + (f" ({names})" if len(against) <= 4 else "")


def _estimate(pairs: pd.DataFrame) -> tuple[str, int, float, float, float]:
    """Datasets, runs, mean, standard error and degrees of freedom."""
    each = {str(name): _one_dataset(str(name), rows) for name, rows in pairs.groupby("dataset", sort=False)}
    enough = {name: found for name, found in each.items() if found[0] >= MIN_RUNS}
    runs, means, variances = np.array(list((enough or each).values())).T
    if not enough:
        return ", ".join(each), int(runs.min()), means.mean(), np.nan, np.nan
    # Welch and Satterthwaite: datasets are independent, but their variances differ.
    total = variances.sum()
    freedom = total**2 / (variances**2 / (runs - 1)).sum() if total else runs.min() - 1
    return ", ".join(enough), int(runs.min()), means.mean(), np.sqrt(total) / len(runs), freedom


def _one_dataset(dataset: str, pairs: pd.DataFrame) -> tuple[int, float, float]:
    """Runs, the mean difference, and the variance of that mean (Nadeau and Bengio, 2003)."""
    pairs = pairs[_whole(pairs)]
    resampled = pairs["split_checksum"].nunique() > 1  # on a dataset with one split, only the seed varies
    values = pairs.groupby("split_checksum" if resampled else "seed")["difference"].mean()
    share = TEST_SHARES.get(dataset, TEST_SHARE) if resampled else 0.0
    variance = values.var()
    if "step" in pairs:
        # On a small test set a few differences can be equal by chance, which would give an interval of no
        # width. So they vary at least as if one of them were a step away.
        variance = np.maximum(variance, pairs["step"].max() ** 2 / len(values))
    return len(values), values.mean(), variance * (1 / len(values) + share / (1 - share))


def verdicts(table: pd.DataFrame, *, above: float = 0.0, below: float | None = None) -> pd.Series:
    """For each row, whether its interval lies above `above` or, if that is given, below `below`."""
    low, high = table["low"].to_numpy(float), table["high"].to_numpy(float)
    agrees, disagrees = (low > above, high < above) if below is None else (high < below, low > below)
    words = np.select([np.isnan(low), agrees, disagrees], [UNTESTED, HOLDS, FAILS], CLOSE)
    return pd.Series(words, index=table.index, dtype=object)


def verdict(
    table: pd.DataFrame, *, above: float = 0.0, below: float | None = None, some: bool = False
) -> str:
    """The verdict on a claim about every row of `table` or, with `some`, about at least one."""
    found = set(verdicts(table, above=above, below=below))
    order = (HOLDS, CLOSE, FAILS) if some else (FAILS, CLOSE, HOLDS)
    return next((word for word in order if word in found), UNTESTED)


def describe(table: pd.DataFrame, digits: int = 1) -> pd.Series:
    """Each row as text, such as "+1.2 [-0.3, +2.7]".

    A bound that rounds to zero keeps its sign, since that decides the verdict.
    """

    def text(mean: float, low: float, high: float) -> str:
        if np.isnan(mean):
            return "n/a"
        bounds = "" if np.isnan(low) else f" [{low:+.{digits}f}, {high:+.{digits}f}]"
        return f"{mean:+z.{digits}f}{bounds}"

    rows = table[["difference", "low", "high"]].to_numpy(float)
    return pd.Series([text(*row) for row in rows], index=table.index, dtype=object)
