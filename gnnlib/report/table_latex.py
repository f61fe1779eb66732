"""A table as LaTeX that fits A4 or letter paper with one-inch margins, and needs only booktabs.

TeX is not at hand, so sizes are estimated, a little generously, from those of its default font.
"""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from gnnlib.report.table_cells import BEST, TIED, Rows, Text, number_columns

# Lengths are in points. A4 has the narrower text, and letter the shorter, of which a caption needs some.
PAGE_WIDTH, PAGE_HEIGHT = 450, 590
KEYS = 280  # the most that the columns which name a row may take, if they are repeated
GAP = 8  # between two columns
EM = {9: 9.25, 8: 8.5}  # the sizes of type that are tried, and the width of an em in each
LONGEST_WORD = 12  # in ems; a longer word may break anywhere
SOURCE_WIDTH = 120

_EMS = {
    char: width
    for chars, width in {
        ".,:;!'il[]|": 0.28, " fj-": 0.34, "rstI()": 0.4, "cez": 0.45, "0123456789ago/*$–": 0.5,
        "bdhknpquvxyJS_": 0.56, "m%": 0.84, "MW—→…": 1.03,
    }.items()
    for char in chars
}  # fmt: skip
_GREEK = dict(
    zip(
        "αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩ",
        re.findall(
            r"\w+",
            "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma "
            "sigma tau upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi "
            "Omega",
        ),
        strict=True,
    )
)
_SYMBOLS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    **{char: f"$\\{name}$" for char, name in _GREEK.items()},
    **{char: f"$\\acute\\{_GREEK[plain]}$" for char, plain in zip("άέήίύώ", "αεηιυω", strict=True)},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # TeX has no names for these Greek letters
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}",
    "<": "$<$", ">": "$>$", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "—": "---", "…": r"\dots{}",
    "±": r"$\pm$", "×": r"$\times$", "÷": r"$\div$", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$",
    "≈": r"$\approx$", "≠": r"$\neq$", "→": r"$\to$", "†": r"\dag{}", "²": "$^2$", "′": "$'$",
    "·": r"$\cdot$", "∞": r"$\infty$", "√": r"$\surd$", "ό": r"\'o",
}  # fmt: skip


@dataclass(frozen=True)
class _Column:
    """A column's cells, with its heading first, and whether they are set to the right."""

    cells: Sequence[Text]
    right: bool

    @cached_property
    def narrowest(self) -> float:
        """The width in ems with the heading and any long text wrapped, as far as they stay easy to read."""
        words = [min(_width(word), LONGEST_WORD) for cell in self.cells for word in cell.split()]
        body = max(map(_cell_width, self.cells[1:]), default=0)
        if not self.right and body > 10:
            body = min(max(body / 5, 10), 14)
        return max(1, body, min(_cell_width(self.cells[0]) / 2.5, 10), *words)


def to_latex(rows: Rows, notes: Sequence[str]) -> str:
    """One `tabular` and the `notes`. A table that is too wide or too long becomes several."""
    columns = list(map(_Column, zip(*rows, strict=True), number_columns(rows)))
    layouts = {size: _panels(columns, EM[size]) for size in EM}
    size = min(layouts, key=lambda size: len(layouts[size]))
    lines = [
        rf"\begingroup\fontsize{{{size}}}{{{size + 2}}}\selectfont\frenchspacing",
        rf"\setlength{{\parindent}}{{0pt}}\setlength{{\tabcolsep}}{{{GAP // 2}pt}}",
    ]
    for panel in layouts[size]:
        lines += _tabulars(panel, size)
    if notes:
        lines += [r"\fontsize{8}{10}\selectfont\raggedright", *(_escape(note) + r"\par" for note in notes)]
    wrapper = textwrap.TextWrapper(
        SOURCE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join([*map(wrapper.fill, lines), r"\endgroup", ""])


def _room(columns: Sequence[_Column], em: float) -> float:
    """The ems that the page has for the text of `columns`."""
    return (PAGE_WIDTH - GAP * (len(columns) - 1)) / em


def _panels(columns: list[_Column], em: float) -> list[list[_Column]]:
    """The columns in as few groups as fit the page, each led by the columns that name a row."""
    if len(columns) < 3:
        return [columns] if columns else []
    count = 1
    while (
        count < min(3, len(columns) - 1) and sum(each.narrowest for each in columns[: count + 1]) * em < KEYS
    ):
        names = list(zip(*(column.cells for column in columns[:count]), strict=True))
        if len(set(names)) == len(names):
            break
        count += 1
    keys, others = columns[:count], columns[count:]
    for parts in range(1, len(others) + 1):
        panels = [keys + others[part] for part in _even_slices(len(others), parts)]
        if all(sum(column.narrowest for column in panel) <= _room(panel, em) for panel in panels):
            break
    return panels


def _even_slices(length: int, parts: int) -> list[slice]:
    return [slice(math.ceil(i * length / parts), math.ceil((i + 1) * length / parts)) for i in range(parts)]


def _widths(columns: Sequence[_Column], em: float) -> list[float]:
    """Each column's width. The spare room goes, half an em at a time, to where it saves the most lines."""
    widths = [column.narrowest for column in columns]
    needs = [list(map(_cell_width, column.cells)) for column in columns]

    def saving(i: int) -> float:
        return sum(need for need in needs[i] if need > widths[i]) / widths[i] ** 2

    for _ in range(int(2 * (_room(columns, em) - sum(widths)))):
        widths[max(range(len(columns)), key=saving)] += 0.5
    return widths


def _tabulars(columns: Sequence[_Column], size: int) -> list[str]:
    """The lines of as many tabulars, each with the headings, as it takes for each to fit a page."""
    widths = _widths(columns, EM[size])
    rows = list(zip(*(column.cells for column in columns), strict=True))

    def height(row: Sequence[Text]) -> int:
        """The lines of a row. Wrapped text leaves some of each line empty."""
        pairs = zip(map(_cell_width, row), widths, strict=True)
        return max(math.ceil(1.25 * needed / width) if needed > width else 1 for needed, width in pairs)

    def source(row: Sequence[Text], anchor: str) -> str:
        texts = []
        for cell, column, width in zip(row, columns, widths, strict=True):
            text = _marked(cell)
            if _cell_width(cell) > width:
                ragged = r"\raggedleft" if column.right else r"\raggedright"
                text = rf"\parbox[{anchor}]{{{width * EM[size]:.1f}pt}}{{{ragged} \strut {text}\strut}}"
            texts.append(text)
        return " & ".join(texts) + r" \\"

    head, *body = rows
    spaced = any(height(row) > 1 for row in body)  # without a gap, wrapped rows run into each other
    heights = [(size + 2) * height(row) + (3 if spaced else 0) for row in body]
    room = PAGE_HEIGHT - (size + 2) * (height(head) + 1)
    for parts in range(1, max(len(body), 1) + 1):
        if all(sum(heights[part]) <= room for part in _even_slices(len(body), parts)):
            break
    aligned = "".join("r" if column.right else "l" for column in columns)
    lines = []
    for part in _even_slices(len(body), parts):
        lines += [rf"\begin{{tabular}}{{@{{}}{aligned}@{{}}}}", r"\toprule", source(head, "b"), r"\midrule"]
        lines += [source(row, "t") + (r" \addlinespace[3pt]" if spaced else "") for row in body[part]]
        lines += [r"\bottomrule", r"\end{tabular}\par\medskip"]
    return lines


def _width(text: str) -> float:
    """The width of `text` in ems."""
    minus_signs = len(re.findall(r"(?<![\w-])-(?=\d)", text))
    return sum(_EMS.get(char, 0.78) for char in text) + 0.45 * minus_signs


def _cell_width(cell: Text) -> float:
    return _width(cell.body) * (1.15 if cell.rank == BEST else 1) + 0.85 * _width(cell.letters)


def _marked(cell: Text) -> str:
    text = _escape(cell.body)
    if cell.rank == BEST:
        text = rf"\textbf{{{text}}}"
    elif cell.rank == TIED:
        text = (
            rf"\underline{{\smash{{{text}}}}}"  # or the line would drop below the brackets, to the next row
        )
    return rf"{text}\textsuperscript{{{cell.letters}}}" if cell.letters else text


def _escape(text: str) -> str:
    """`text` as LaTeX that prints it. Accented letters, which LaTeX reads itself, stay as they are."""
    return " ".join(map(_escape_word, unicodedata.normalize("NFC", text).split()))


def _escape_word(word: str) -> str:
    word = re.sub(r"(?<![\w-])-(?=\d)", "−", word)
    # Two hyphens would print as a dash.
    parts = [
        "-{}" if word.startswith("--", place) else _SYMBOLS.get(char, char) for place, char in enumerate(word)
    ]
    if _width(word) <= LONGEST_WORD and sum(map(len, parts)) <= SOURCE_WIDTH / 2:
        return "".join(parts)
    return r"\allowbreak ".join("".join(parts[start : start + 4]) for start in range(0, len(parts), 4))
