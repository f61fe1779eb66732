"""The front page's account of the study. Each sentence is computed from what the notebooks saved."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gnnlib.report.statistics import describe
from gnnstudy.papers.gapformer import APPROXIMATE, BASELINES, COVERED, GAPFORMERS
from gnnstudy.papers.gapformer_scope import points_from
from gnnstudy.papers.grids import LABELS
from gnnstudy.report.claims import (
    BUT_SMALLER,
    CONTRADICTED,
    INCONCLUSIVE,
    NOT_REPRODUCED,
    NOT_TESTED,
    REPRODUCED,
)
from gnnstudy.report.findings import gather, linked, when_fixed
from gnnstudy.report.markdown import markdown_table, markdown_text

REPRODUCES, FAILS = "reproduces", "does not reproduce"
GAIN, HABITS = "beyond/where_the_gain_comes_from", "beyond/why_the_baselines_were_weak"


def story(figures: Path, notebooks: str) -> str:
    """A paragraph of Markdown on each paper. `notebooks` is the way from the page to that folder."""
    # Another store, or a rebuild of only some notebooks, may leave any of these out.
    saved = all((figures / f"{name}.csv").exists() for name in ("beyond/coverage", GAIN))
    if not saved or not {*GAPFORMERS} < {*_rerun(figures)["model"]}:
        return "Too few scores are at hand to sum up the two papers."
    main = gather(figures).query("main")
    causes = _architecture(figures, notebooks), _scaled_features(figures, notebooks)
    gapformer = [_lead(main, figures), _pooling(figures), *causes]
    return "\n\n".join(" ".join(filter(None, sentences)) for sentences in (gapformer, _pitfalls(main)))


def outcome(claims: pd.DataFrame) -> str:
    """What became of some claims together, as a verb."""
    found = set(claims["finding"]) - {NOT_TESTED}
    if not found:
        return "is not tested"
    if found == {REPRODUCED}:
        return REPRODUCES
    if found & {REPRODUCED, BUT_SMALLER}:
        return "reproduces in part"
    return FAILS if found <= {NOT_REPRODUCED, CONTRADICTED} else "is not confirmed"


def _about(claims: pd.DataFrame, start: str) -> pd.DataFrame:
    return claims[claims["claim"].str.startswith(start)]


def _rerun(figures: Path) -> pd.DataFrame:
    """The scores of Gapformer's paper that we have rerun, less those of a model that we only approximate."""
    scores = pd.read_csv(figures / "beyond/coverage.csv").dropna(subset="ours")
    return scores[scores["table"].str.startswith("Gapformer") & ~scores["model"].isin(APPROXIMATE)]


def _lead(main: pd.DataFrame, figures: Path) -> str:
    result, scores = outcome(_about(main, "Gapformer leads")), _rerun(figures)
    gaps = scores["ours"] - scores["published"]
    own, rivals = gaps[scores["model"] == "gapformer"].mean(), gaps[scores["model"].isin(BASELINES)].mean()
    cause = _cause(own, rivals) if result != REPRODUCES else ""
    return (
        f"**Gapformer's lead {result}{cause}.** On average it scores {points_from(own)} its paper, "
        f"and the baselines {points_from(rivals)} theirs."
    )


def _cause(own: float, rivals: float) -> str:
    """Why a lead shrank, from how far each side lies above its published scores. "Mostly" is two thirds."""
    lost = rivals - own
    if lost <= 0:
        return ""
    if rivals >= 2 / 3 * lost:
        return ", mostly because the baselines score higher here"
    if -own >= 2 / 3 * lost:
        return ", mostly because it scores lower here"
    return ", because the baselines score higher here and it scores lower"


def _pooling(figures: Path) -> str:
    scores = _rerun(figures).pivot(index="dataset", columns="model")
    both = scores["ours"], scores["published"]
    ours, published = (side.sub(side["gapformer-no-pooling"], axis=0).mean() for side in both)
    return (
        f"Pooling, its main idea, is worth {ours['gapformer']:+z.1f} points here if global and "
        f"{ours['gapformer-local']:+z.1f} if local, against a published {published['gapformer']:+.1f} and "
        f"{published['gapformer-local']:+.1f}."
    )


def _architecture_gains(figures: Path) -> pd.Series:
    """What Gapformer without pooling gains over the sparse GT, where every step has all its runs."""
    parts = pd.read_csv(figures / f"{GAIN}.csv", index_col="dataset")
    lacking = parts.index[parts["difference"].isna()]
    return parts.drop(lacking).query("variant == 'AGP-G' and part == 'Architecture'")["difference"]


def _architecture(figures: Path, notebooks: str) -> str:
    gains = _architecture_gains(figures)
    if gains.empty:
        return ""
    scope = f" on the {len(gains)} of {len(COVERED)} graphs finished" if len(gains) < len(COVERED) else ""
    tests = _about(gather(figures), "Without pooling, Gapformer's layer leads GT")
    undecided = tests.loc[tests["finding"] == INCONCLUSIVE, "claim"]
    where = " " + undecided.item().partition("GT ")[2] if len(undecided) == 1 < len(tests) else ""
    doubt = f";{where} that gap may be noise" if len(undecided) else ""
    return (
        f"The paper says it measured that gain against [another architecture]({notebooks}{GAIN}.ipynb), "
        f"which here averages {points_from(-gains.mean())} Gapformer without pooling{scope}{doubt}."
    )


def _scaled_features(figures: Path, notebooks: str) -> str:
    """What pooling gives under a common preprocessing, which the paper may have used."""
    path, sides = figures / f"{HABITS}_apart.csv", ["Gapformer (AGP-G)", "Gapformer (w/o GP)"]
    if not path.exists():
        return ""
    scores = pd.read_csv(path, index_col=0).reindex(index=sides, columns=["scaled features", "neither"])
    if scores.isna().any(axis=None):
        return ""
    gain = pd.read_csv(figures / f"{HABITS}_apart_pooling.csv", index_col=0).at[sides[0], "scaled features"]
    with_it, without = scores["scaled features"] - scores["neither"]
    return (
        f"Post hoc, with [row-normalised features]({notebooks}{HABITS}.ipynb), global pooling is worth "
        f"{markdown_text(str(gain))} on small heterophilic graphs, as scores move by {with_it:+z.0f} "
        f"with it and {without:+z.0f} without."
    )


def _pitfalls(main: pd.DataFrame) -> list[str]:
    own = main[main["source"] == "pitfalls"]
    tied = _about(own, "The paper's tied configurations")
    causes, why = (_about(own, "Accuracy overstates"), _about(own, "The smallest class")), ""
    if all(outcome(claims) == REPRODUCES for claims in causes):
        accuracy, f1 = (claims["estimate"].item() for claims in causes)
        why = (
            f"Accuracy lies {points_from(accuracy)} balanced accuracy, because models miss rare classes: "
            f"the smallest class's F1 is {f1:.0f} points below the largest's."
        )
    return [
        f"**The Pitfalls paper's warning {outcome(own.drop(tied.index))}.**",
        why,
        f"Its example of models that tie on one metric and differ on another {outcome(tied)}, "
        "as far as we can test it.",
    ]


def main_claims(figures: Path, notebooks: str) -> str:
    """A line for each main claim, and under the table the caveats that must stand beside the findings."""
    notes: dict[str, int] = {}
    rows = [["Claim", "Published", "Ours", "Finding"]]
    for row in gather(figures).query("main").to_dict("records"):
        marks = ["†"] if when_fixed(row) == "after" else []
        marks += map(str, sorted(notes.setdefault(note, len(notes) + 1) for note in _caveats(row["caveat"])))
        finding = f"**{row['finding']}**" + (f"<sup>{','.join(marks)}</sup>" if marks else "")
        rows.append([linked(row, notebooks), *map(markdown_text, _effects(row)), finding])
    listed = [f"<sup>{number}</sup>{markdown_text(note)}" for note, number in notes.items()]
    after = "<sup>†</sup>We changed the test or added runs after reading results, so trust it less."
    return f"{markdown_table(rows)}\n\n{' '.join([after, *listed])}"


def _caveats(caveat: str) -> list[str]:
    """A caveat's first sentence, and any that tells of runs added to decide a claim."""
    first, *others = re.split(r"(?<=\.) (?=[A-Z])", caveat)
    return list(filter(None, [first, *(sentence for sentence in others if "undecided" in sentence)]))


def _effects(row: Mapping[Any, Any]) -> tuple[str, str]:
    """The published effect and ours, in few words."""
    if pd.isna(row["estimate"]):
        return "", ""
    if row["standing"].startswith("Rank"):
        return "ahead", row["standing"].lower()
    form = "+z.1f" if row["unit"] == "points" else ".2f"
    unit = "" if row["unit"] == "points" else f"{row['unit']} "
    ends = dict.fromkeys(format(row[end], form) for end in ("paper_low", "paper_high") if pd.notna(row[end]))
    interval = pd.DataFrame([row]).rename(columns={"estimate": "difference"})
    ours = unit + describe(interval, 2).item().replace("+", "") if unit else describe(interval).item()
    # The paper may have figures for only some of our datasets, and the size is then judged on those.
    like = f" (ours on its data: {row['like_estimate']:{form}})" if pd.notna(row["like_estimate"]) else ""
    return "…".join(ends) + like, ours


def unfinished(figures: Path) -> str:
    """How much of the papers is rerun, and the graphs on which the two larger grids still lack runs."""
    scores = pd.read_csv(figures / "beyond/coverage.csv")
    sentences = [
        f"Of {len(scores)} published scores we reran {(scores['runs'] > 0).sum()}, "
        f"and {scores['exact'].sum()} at the paper's exact protocol."
    ]
    exact = _rerun(figures).groupby("dataset")["exact"].all()
    finished = {
        "The exact protocol of Gapformer's tables": exact.index[exact],
        "Separating architecture from pooling": _architecture_gains(figures).index,
    }
    for grid, graphs in finished.items():
        lacking = [LABELS[name] for name in COVERED if name not in graphs]
        if lacking:
            sentences.append(
                f"{grid} is unfinished on {', '.join(lacking) if len(graphs) else 'every graph'}."
            )
    own = gather(figures).query("notebook == 'where_the_gain_comes_from'")
    is_short = (own["finding"] == NOT_TESTED) | own["caveat"].str.contains("Without")
    if len(_architecture_gains(figures)) == len(COVERED) and is_short.any():
        sentences.append("The controls of the grid on architecture and pooling are unfinished.")
    return " ".join([*sentences, "`figures/beyond/coverage.csv` lists each score's departures."])
