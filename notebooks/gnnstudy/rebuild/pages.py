"""The parts of the manual that come from the notebooks' output: findings, errata, timings and the gallery."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from gnnstudy.report.findings import errata, gather
from gnnstudy.report.markdown import markdown_table
from gnnstudy.report.story import main_claims, story, unfinished

SECTIONS = {"gapformer": "Gapformer", "pitfalls": "Evaluation Pitfalls", "beyond": "Beyond the papers"}
MARK = "<!-- ./run_all.sh writes this {} -->\n"
BLOCK = re.compile(rf"(?<={re.escape(MARK.format('table'))}).*?(?=<!-- end of the table -->)", re.DOTALL)


def pages(root: Path) -> dict[Path, str]:
    """Each page of the checkout `root` that has a generated part, with the text that it should hold."""
    parts = {"README.md": [_findings, _limits], "docs/errata.md": [_errata], "docs/speed.md": [_speed]}
    found = {root / name: _filled(root, name, own) for name, own in parts.items() if (root / name).exists()}
    return found | {root / "docs/gallery.md": _gallery(root)}


def _filled(root: Path, name: str, parts: Sequence[Callable[[Path], str]]) -> str:
    texts = (part(root) for part in parts)
    return BLOCK.sub(lambda _: f"\n{next(texts)}\n\n", (root / name).read_text(encoding="utf-8"))


def _findings(root: Path) -> str:
    figures = root / "figures"
    scores = "![Published scores against ours](figures/beyond/coverage.png)"
    return "\n\n".join([story(figures, "notebooks/"), scores, main_claims(figures, "notebooks/")])


def _limits(root: Path) -> str:
    return unfinished(root / "figures")


def _errata(root: Path) -> str:
    return errata(gather(root / "figures"), "../notebooks/")


def _speed(root: Path) -> str:
    rows = pd.read_csv(root / "figures/beyond/speed_summary.csv", dtype=str).fillna("–")
    return markdown_table([["What", "Measured", "Processor"], *rows.to_numpy().tolist()])


def _gallery(root: Path) -> str:
    parts = [
        MARK.format("page") + "# Gallery",
        "Each heading leads to its notebook. Under each figure are its PDF and a CSV of its numbers.",
        *_entry(root, "start_here"),
    ]
    for folder, title in SECTIONS.items():
        parts.append(f"## {title}")
        for path in sorted((root / "notebooks" / folder).glob("*.ipynb")):
            parts += _entry(root, f"{folder}/{path.stem}")
    return "\n\n".join(parts) + "\n"


def _entry(root: Path, name: str) -> list[str]:
    """A notebook's question and its figures; nothing if it draws none."""
    images = sorted((root / "figures").glob(f"{name}*.png"))
    if not images:
        return []
    first = json.loads((root / f"notebooks/{name}.ipynb").read_text(encoding="utf-8"))["cells"][0]
    question = "".join(first["source"]).partition("\n")[0].removeprefix("# ")
    parts = [f"### [{question}](../notebooks/{name}.ipynb)"]
    for image in images:
        stem = f"../{image.relative_to(root).with_suffix('').as_posix()}"
        # The site replaces this short text by the description in the PNG.
        parts.append(f"![{image.stem.replace('_', ' ')}]({stem}.png)\n[PDF]({stem}.pdf) [CSV]({stem}.csv)")
    return parts
