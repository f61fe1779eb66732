"""What makes a notebook easy to read: its answer comes early, and its cells are short."""

from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
PATHS = sorted(path for path in NOTEBOOKS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)

pytestmark = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


def test_the_answer_is_computed_near_the_top(path):
    cells = nbformat.read(path, 4).cells
    (start,) = [place for place, cell in enumerate(cells) if "## The answer" in cell.source]
    code = next(cell for cell in cells[start:] if cell.cell_type == "code")
    assert start < 8
    assert any("text/markdown" in output.get("data", {}) for output in code.outputs)


def test_cells_are_short_and_render_on_github(path):
    cells = nbformat.read(path, 4).cells
    assert max(len(cell.source.splitlines()) for cell in cells if cell.cell_type == "code") <= 28
    assert not any(r"\operatorname" in cell.source for cell in cells)
