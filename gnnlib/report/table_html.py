"""A table for a notebook or the website.

A trusted notebook and the website keep STYLE, which pins the headings and the first column. An untrusted
notebook loses it, and `position: sticky` in any form, but keeps simple inline styles. GitHub keeps only tags.
So numbers are held together by non-breaking spaces, and a long table repeats its headings unless STYLE hides
the copies.
"""

import math
import re
from collections.abc import Sequence
from html import escape

from gnnlib.report.table_cells import BEST, TIED, Rows, Text, number_columns

ROWS_IN_VIEW = 18  # what a laptop's screen shows of a table
TAGS = {BEST: "b", TIED: "ins"}  # <ins> is underlined, and GitHub allows it where it drops <u>

# A pinned cell must hide what scrolls under it, in the colour of the page of JupyterLab or of a Sphinx theme.
STYLE = """<style>
.gnnlib-table { overflow: auto; max-height: 70vh; width: fit-content; max-width: 100%; margin-bottom: .5em;
--page: var(--jp-layout-color0, var(--pst-color-background, var(--color-background-primary, Canvas))); }
div.gnnlib-table > table { display: table; overflow: visible; border-collapse: separate; border-spacing: 0;
margin: 0; table-layout: auto; font-variant-numeric: tabular-nums; }
div.gnnlib-table > table tr > * { padding: .3em .45em; text-align: right; vertical-align: baseline;
background: var(--page); border-bottom: 1px solid #8884; }
div.gnnlib-table > table thead tr > th { position: sticky; top: 0; z-index: 2; vertical-align: bottom;
border-bottom-color: #888; }
div.gnnlib-table.named > table tr > :first-child { position: sticky; left: 0; }
div.gnnlib-table.named > table th:first-child { z-index: 3; }
div.gnnlib-table.named > table td:first-child { z-index: 1; }
.gnnlib-table sup { line-height: 0; }
.gnnlib-table .again { display: none; }
@media print { .gnnlib-table { max-height: none; } }
</style>"""


def to_html(rows: Rows, notes: Sequence[str]) -> str:
    """The table, in a box that scrolls, and the `notes` below it."""
    head, *body = rows
    numbers = number_columns(rows)
    prose = [any(cell.is_prose for cell in column[1:]) for column in zip(*rows, strict=True)]

    def line(row: Sequence[Text], tag: str) -> str:
        return "".join(_cell(*each, tag) for each in zip(row, numbers, prose, strict=True))

    lines = [f"<tr>{line(row, 'td')}</tr>" for row in body]
    if len(body) > ROWS_IN_VIEW:
        step = math.ceil(len(body) / math.ceil(len(body) / ROWS_IN_VIEW))
        for place in reversed(range(step, len(body), step)):
            lines.insert(place, f'<tr class="again">{line(head, "th")}</tr>')
    box = "gnnlib-table" if any(prose[:1]) else "gnnlib-table named"  # pinned prose would fill a phone
    below = "<br>\n".join(map(escape, notes))
    return "\n".join(
        [
            # These classes keep a notebook from typesetting a name such as $5-$10 as mathematics.
            f'<div class="tex2jax_ignore mathjax_ignore">{STYLE}',
            f'<div class="{box}" tabindex="0"><table style="font-size:{13 if len(head) < 8 else 12}px">',
            f"<thead><tr>{line(head, 'th')}</tr></thead><tbody>",
            *lines,
            "</tbody></table></div>",
            f"<p><small>{below}</small></p></div>" if notes else "</div>",
        ]
    )


def _cell(cell: Text, among_numbers: bool, among_prose: bool, tag: str) -> str:
    text = escape(cell.body)
    if tag == "td" and (among_numbers or cell.is_number):
        text = text.replace(" ", "&nbsp;")
    else:
        text = re.sub(r" ± | \[[-+\d., ]+\]", lambda part: part[0].replace(" ", "&nbsp;"), text)
    if cell.rank:
        text = f"<{TAGS[cell.rank]}>{text}</{TAGS[cell.rank]}>"
    if cell.letters:
        text += f"<sup>{escape(cell.letters)}</sup>"
    styles = [] if among_numbers else ["text-align:left"]
    if cell.is_prose and tag == "td":
        styles.append("min-width:14em")
    elif tag == "td" and not among_numbers and not among_prose:
        styles.append("white-space:nowrap")
    style = f' style="{";".join(styles)}"' if styles else ""
    return f"<{tag}{style}>{text}</{tag}>"
