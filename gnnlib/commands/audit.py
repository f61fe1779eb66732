"""`gnnlib audit`: score a file of predictions."""

import json
import sys
from pathlib import Path

import click

from gnnlib.atomic import write
from gnnlib.errors import InputError


@click.command()
@click.argument("predictions", type=click.Path(path_type=Path))
@click.option("--label", metavar="COLUMN", help="The column of true labels, if not label, y_true or target.")
@click.option("--positive", metavar="CLASS", help="Of two classes, the one that a single score is for.")
@click.option(
    "--threshold", type=float, help="Predict it above this score [0.5 for probabilities, 0 for logits]."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, not the text report.")
@click.option(
    "--report", type=click.Path(path_type=Path), metavar="FILE.html", help="Also write a page with plots."
)
def audit(
    predictions: Path,
    label: str | None,
    positive: str | None,
    threshold: float | None,
    as_json: bool,
    report: Path | None,
) -> None:
    """Show what the headline metric hides in a file of predictions.

    PREDICTIONS is a CSV file with true labels (label, y_true or target) and either predicted labels (pred,
    prediction or y_pred), one score for a binary task, or a score_<class> for each class. Optional model,
    run, split and id columns give a comparison.
    """
    from gnnlib.audit.report import audit_file

    if report and report.exists() and predictions.exists() and report.samefile(predictions):
        raise InputError(f"The report would overwrite {predictions}. Give --report another name.")
    result = audit_file(predictions, label=label, positive=positive, threshold=threshold)
    if report:
        try:
            write(report, result.to_html().encode())
        except OSError as error:
            raise InputError(f"Cannot write the report to {report}: {error.strerror}.") from error
        click.echo(f"Wrote {report}", err=True)
    text = json.dumps(result.to_json(), allow_nan=False) if as_json else str(result)
    encoding = sys.stdout.encoding or "utf-8"  # a class name may be beyond what the terminal can show
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))
