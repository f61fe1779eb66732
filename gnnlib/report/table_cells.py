"""The cells of a table, as its HTML and its LaTeX both need to know them."""

import re
from collections.abc import Sequence

BEST, TIED = "best", "tied"
LONGEST_LINE = 32  # a cell with more characters is prose, and wraps


class Text(str):
    """The plain text of a cell, which also knows how it is set.

    The marks stay with the cell when a caller renames, filters or extends the frame of a table.
    Its column must have the type `object`, since pandas' own type for strings keeps only the text.
    """

    rank = ""  # BEST, TIED or nothing
    letters = ""  # the end of the text, which is set as a superscript

    @classmethod
    def marked(cls, text: str, rank: str = "", letters: str = "") -> "Text":
        """`text`, followed by the `letters` of its footnotes."""
        cell = cls(f"{text} {letters}" if letters else text)
        cell.rank, cell.letters = rank, letters
        return cell

    @property
    def body(self) -> str:
        """The text without its letters."""
        return self.removesuffix(self.letters).strip()

    @property
    def is_prose(self) -> bool:
        return len(self.body) > LONGEST_LINE and not self.rank

    @property
    def is_number(self) -> bool:
        return not self.is_prose and bool(re.match(r"[-+−<>≤≥≈(\[]*\.?\d", self))


Rows = Sequence[Sequence[Text]]  # the headings, then the body


def number_columns(rows: Rows) -> list[bool]:
    """Whether each column holds numbers, and so is set to the right. The first one names the rows."""

    def holds_numbers(cells: set[Text]) -> bool:
        # Each text counts once, so that many cells of "not run" do not outvote the scores.
        numbers = sum(cell.is_number for cell in cells)
        words = sum(not cell.is_number for cell in cells - {"", "–"})
        return numbers >= max(words, 1) and not any(cell.is_prose for cell in cells)

    return [i > 0 and holds_numbers(set(column[1:])) for i, column in enumerate(zip(*rows, strict=True))]
