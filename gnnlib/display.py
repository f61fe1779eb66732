"""Tables, counts and times, as a terminal or a notebook shows them."""

import os
import re
from collections.abc import Sequence
from html import escape
from string import ascii_letters, digits

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows, *, left: bool = False, indent: str = "") -> str:
    """Line up `rows` in columns: the first to the left, and the others to the right unless `left` is set."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.ljust if left else str.rjust
    lines = []
    for row in rows:
        cells = [*map(str.ljust, row[:1], widths), *map(pad, row[1:], widths[1:])]
        lines.append((indent + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def html_table(rows: Rows, *, header: bool = True, left: bool = False) -> str:
    """An HTML table of the escaped `rows`. With `header`, the first row holds the headings."""
    style = ' style="text-align: left"' if left else ""

    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    # These classes keep a notebook from typesetting a name such as $5-$10 as mathematics.
    has_dollar = any("$" in cell for row in rows for cell in row)
    start = '<table class="tex2jax_ignore mathjax_ignore">' if has_dollar else "<table>"
    head = f"<thead>{line(rows[0], 'th')}</thead>" if header else ""
    body = [line(row, "td") for row in (rows[1:] if header else rows)]
    return "\n".join([start, f"{head}<tbody>", *body, "</tbody></table>"])


def markdown_text(text: str) -> str:
    """Escape `text`, so that Markdown shows it as it is."""
    return re.sub(r"([\\|*_$<`\[\]])", r"\\\1", text)


def markdown_table(rows: Rows) -> str:
    """A Markdown table whose first row holds the headings. The cells are Markdown already."""
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, [":--"] * len(head), *body))


def short_names(names: Sequence[str], longest: int) -> list[str]:
    """Cut names to `longest` characters, or to as few more as it takes to keep them different."""

    def cut(name: str, length: int) -> str:
        start = (length - 3) // 2
        return name if len(name) <= length else f"{name[:start]}...{name[start + 3 - length :]}"

    # Whole words that start every long name tell none of them apart.
    long = [name for name in names if len(name) > longest]
    shared = os.path.commonprefix(long) if len(long) > 1 else ""  # noqa: RUF071, as these are not paths
    shared = shared.rstrip(ascii_letters + digits)
    if len(shared) > 3:
        names = [f"...{name.removeprefix(shared)}" if len(name) > longest else name for name in names]
    while len({cut(name, longest) for name in names}) < len(set(names)):
        longest += 1 + longest // 20
    return [cut(name, longest) for name in names]


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 run" or "1,200 runs"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def percent(value: float | None, digits: int = 1) -> str:
    """A fraction in per cent, without the sign."""
    return "n/a" if value is None else f"{100 * value:.{digits}f}"


def duration(seconds: float) -> str:
    """A time in the largest unit that it fills twice, such as "90 s" or "2.5 h"."""
    units = (("days", 86400), ("h", 3600), ("min", 60))
    unit, length = next(((unit, length) for unit, length in units if seconds >= 2 * length), ("s", 1))
    decimals = 1 if seconds < 10 * length else 0
    return f"{seconds / length:,.{decimals}f} {unit}"
