"""One file for each command. Heavy imports stay inside the functions, so that `--help` is instant."""

import json
from pathlib import Path
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
store_option = click.option(
    "--store",
    type=click.Path(path_type=Path),
    help="The folder of records.  [default: the checkout's results/]",
)


def echo_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False))
