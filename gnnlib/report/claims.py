"""A claim, its evidence and its verdict as one row. Each notebook saves its own, and one gathers them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlib.report.statistics import FAILS, HOLDS, describe, exact, verdict, verdicts

COLUMNS = ["claim", "paper", "ours", "verdict", "covers", "note", "main"]


def claim(
    text: str,
    evidence: pd.DataFrame | bool | np.bool_ | None,
    *,
    paper: str = "",
    ours: str = "",
    above: float = 0.0,
    below: float | None = None,
    some: bool = False,
    unit: str = "points",
    note: str = "",
    main: bool = False,
) -> dict[str, Any]:
    """`evidence` is a table of intervals, judged by `verdict`, or the truth of a count (None if unknown).

    `paper` is the printed figure, `note` says where our reading could explain a difference, and `main` marks
    the few claims that the README shows. `ours` is made from the intervals unless it is given.
    """
    covers = ""
    if isinstance(evidence, pd.DataFrame):
        word = verdict(evidence, above=above, below=below, some=some)
        judged = evidence.dropna(subset="low") if len(evidence) else evidence
        if len(judged):
            ours = ours or _summary(judged.reset_index(drop=True), above, below, some, unit)
            covers = _coverage(judged)
    else:
        word = exact(None if evidence is None else bool(evidence))
    return dict(zip(COLUMNS, (text, paper, ours, word, covers, note, main), strict=True))


def claim_table(claims: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """The rows of `claim` as a table."""
    return pd.DataFrame(list(claims), columns=COLUMNS)


def gather(figures: Path) -> pd.DataFrame:
    """The claims that notebooks saved under `figures`, each with its `source` folder and its `notebook`."""
    rows = []
    # A paper's tables come before its figures, and they before its appendix.
    for path in sorted(figures.glob("*/*_claims.csv"), key=lambda p: (p.name[0] != "t", p.name[0] == "a", p)):
        origin = {"source": path.parent.name, "notebook": path.name.removesuffix("_claims.csv")}
        saved = pd.read_csv(path, dtype=str, keep_default_na=False)
        rows += [origin | row | {"main": row["main"] == "True"} for row in saved.to_dict("records")]
    return pd.DataFrame(rows, columns=["source", "notebook", *COLUMNS]).astype({"main": bool})


def as_markdown(claims: pd.DataFrame, notebooks: str, *, brief: bool = False) -> str:
    """The rows of `gather` as a table, without their notes if `brief`.

    `notebooks` is the way from the page to that folder, for the links.
    """
    rows = [["Claim", "Paper", "Ours", "Verdict", "Note"], [":--"] * 5]
    for row in claims.to_dict("records"):
        text = {key: re.sub(r"([\\|*_$<\[\]])", r"\\\1", str(row[key])) for key in COLUMNS}
        link = f"[{text['claim']}]({notebooks}{row['source']}/{row['notebook']}.ipynb)"
        ours = text["ours"] + (f" *({text['covers']})*" if text["covers"] else "")
        name = link if row["notebook"] else text["claim"]
        rows.append([name, text["paper"], ours, f"**{text['verdict']}**", text["note"]])
    return "\n".join(f"| {' | '.join(cells[:-1] if brief else cells)} |" for cells in rows)


def _summary(table: pd.DataFrame, above: float, below: float | None, some: bool, unit: str) -> str:
    """The one interval, or a count of the verdicts and the interval that decides."""
    text = describe(table, 1 if unit == "points" else 2)
    text = text + " points" if unit == "points" else text.str.replace("+", "") + f" ({unit})"
    if len(table) == 1:
        return text.iloc[0]
    words = verdicts(table, above=above, below=below)
    # A claim about some case rests on its strongest, and a claim about every case on its weakest.
    worst, best = (table["low"], table["high"]) if below is None else (-table["high"], -table["low"])
    row: Any
    if some:
        row = worst[words != FAILS].idxmax() if (words != FAILS).any() else best.idxmax()
    elif (words == FAILS).any():
        row = best.idxmin()
    elif (words == HOLDS).all():
        row = worst.idxmin()
    else:  # by the middle of its interval, since the lowest end would pick the noisiest case
        row = (worst + best)[words != HOLDS].idxmin()
    names = [column for column in table.select_dtypes(exclude="number") if column != "datasets"]
    case = ", ".join(str(name) for name in table[names].iloc[row] if name)
    count = f"of {len(table)} cases, {(words == HOLDS).sum()} for and {(words == FAILS).sum()} against"
    return f"{count}; {'strongest' if some else 'weakest'}{f' ({case})' if case else ''}: {text[row]}"


def _coverage(table: pd.DataFrame) -> str:
    names: Any = table.get("dataset", table.get("datasets", []))
    datasets = ", ".join(dict.fromkeys(name for entry in names for name in entry.split(", ")))
    if "runs" not in table:
        return datasets
    fewest, most = table["runs"].min(), table["runs"].max()
    return f"{datasets}; {fewest if fewest == most else f'{fewest} to {most}'} runs".removeprefix("; ")
