"""`gnnlib status`"""

from collections import Counter
from itertools import groupby
from pathlib import Path

import click

from gnnlib.commands import echo_json, json_option, store_option
from gnnlib.display import text_table


@click.command()
@click.option("--profile", type=click.Choice(["laptop", "paper"]), default="laptop", show_default=True)
@click.option(
    "--only", multiple=True, metavar="NAME", help="Only notebooks whose path contains NAME. May be repeated."
)
@store_option
@json_option
def status(profile: str, only: tuple[str, ...], store: Path | None, as_json: bool) -> None:
    """Show each notebook's cells and their states, as the store has them."""
    from gnnlib.runs.collect import collect
    from gnnlib.runs.store import Store
    from gnnstudy.papers.notebooks import GRIDS, notebook_cells
    from gnnstudy.parameters import selected

    root = Store(store).root
    planned = [(name, cell) for name in selected(GRIDS, only) for cell in notebook_cells(name, profile, root)]
    table = collect([cell for _, cell in planned], store=root).cells.drop(columns="departures")
    table.insert(0, "notebook", [name for name, _ in planned])
    cells = table.to_dict("records")
    if as_json:
        echo_json({"profile": profile, "cells": cells})
        return
    for name, group in groupby(cells, key=lambda cell: cell["notebook"]):
        own = list(group)
        click.echo(f"{name}: {_counts(own)}\n{_table(own)}\n")
    click.echo(f"In all: {_counts(cells)}. A fraction is a cell's finished runs, of those wanted.")
    if any(map(_still_searching, cells)):
        click.echo("* Partial: the leading candidate has all its runs, but another may yet win the search.")


def _still_searching(cell: dict) -> bool:
    return cell["state"] == "partial" and cell["runs"] == cell["wanted"]


def _counts(cells: list[dict]) -> str:
    return ", ".join(f"{count} {state}" for state, count in Counter(c["state"] for c in cells).most_common())


def _table(cells: list[dict]) -> str:
    datasets = list(dict.fromkeys(cell["dataset"] for cell in cells))
    rows: dict[str, dict[str, str]] = {}
    for cell in cells:
        entry = f"{cell['runs']}/{cell['wanted']}" if cell["runs"] else cell["state"]
        if _still_searching(cell):
            entry += "*"
        rows.setdefault(f"  {cell['model']} {cell['variant']}", {})[cell["dataset"]] = entry
    return text_table(
        [["", *datasets], *([name, *(row.get(d, "") for d in datasets)] for name, row in rows.items())]
    )
