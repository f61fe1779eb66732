"""Tables, counts and times, as a terminal or a notebook shows them."""

import os
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from string import ascii_letters, digits

Rows = Sequence[Sequence[str]]

NO_MATHS = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset a name such as $5-$10


def text_table(rows: Rows, *, left: bool = False, indent: str = "") -> str:
    """Line up `rows` in columns: the first to the left, and the others to the right unless `left` is set."""
    from tabulate import tabulate  # slow to import

    table = tabulate(
        rows,
        tablefmt="plain",
        disable_numparse=True,
        preserve_whitespace=True,
        colglobalalign="left" if left else "right",
        colalign=["left"],
    )
    return textwrap.indent(table, indent)


def html_table(rows: Rows, *, header: bool = True, left: bool = False) -> str:
    """An HTML table of the escaped `rows`. With `header`, the first row holds the headings."""
    cells = [[set_left(escape(cell)) if left else escape(cell) for cell in row] for row in rows]
    return html_cells(cells, header=header)


def html_cells(rows: Rows, *, header: bool = True) -> str:
    """An HTML table of cells that are HTML already. Unlike a Styler's, it has no random ids."""
    import pandas as pd  # slow to import, and a terminal needs no HTML

    frame = pd.DataFrame(rows[1:], columns=list(rows[0])) if header else pd.DataFrame(rows)
    return frame.to_html(index=False, header=header, escape=False, border=0, classes=NO_MATHS)


def html_lines(*lines: str) -> str:
    """A paragraph that shows each of `lines` as it is written."""
    return f'<p class="{NO_MATHS}">{"<br>".join(map(escape, lines))}</p>'


def set_left(html: str) -> str:
    """A cell's content, set to the left. The style is inline, since an untrusted notebook keeps no other."""
    return f'<div style="text-align:left">{html}</div>'


def listed(names: Iterable[str], most: int = 6) -> str:
    """Names for a message: quoted, and cut short if there are many."""
    shown = [repr(name if len(name) <= 120 else f"{name[:117]}...") for name in names]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def printable(name: str, most: int = 40) -> str:
    """A name that cannot break a line or send codes to the terminal."""
    name = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
    return name if len(name) <= most else f"{name[: most - 3]}..."


def printable_names(names: Sequence[str], longest: int = 40) -> list[str]:
    """Names as `printable` gives them, but cut so that they stay different from each other."""
    return short_names([printable(name, most=10 * len(name)) for name in names], longest)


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
