"""The options of `./run_all.sh`, and the rebuild that it runs."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import joblib

from gnnlib.atomic import write
from gnnlib.display import counted
from gnnlib.errors import InputError
from gnnlib.paths import ROOT
from gnnlib.runs.store import READER_STORE
from gnnstudy.parameters import EXECUTION, OVERRIDES, PROFILES, STANDARD, parse, selected
from gnnstudy.rebuild import notebooks
from gnnstudy.rebuild.checks import run_checks
from gnnstudy.rebuild.pages import pages

LAST = ("beyond/claims", "beyond/check_it_yourself")  # they read the claims that the other notebooks save


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--test", is_flag=True, help="Run lint, types, unit tests and nbval instead.")
@click.option("--site", is_flag=True, help="Build the website into build/site/ instead, running no notebook.")
@click.option(
    "--only", multiple=True, metavar="NAME", help="Only notebooks whose path contains NAME. May be repeated."
)
@click.option("--train", is_flag=True, help="First train what the profile needs and the store lacks.")
@click.option(
    "--profile", metavar="|".join(PROFILES), help="What two cores can afford, or the papers' protocols."
)
@click.option("--store", metavar="DIR", help="Read and write this store alone, in place of results/.")
@click.option("--jobs", metavar="N", help="Runs or notebooks at a time.  [default: one for each core]")
@click.option("--device", metavar="D", help="Train on this torch device, such as cuda.")
@click.option("--scheduler", metavar="ADDRESS", help="Train on a dask cluster.")
@click.option("--shard", metavar="I/N", help="Train the I-th of N shares of the runs.")
@click.option("--dry-run", is_flag=True, help="List what --train would train, with an estimate, and stop.")
@click.option("-p", "pairs", nargs=2, multiple=True, metavar="NAME VALUE", help="Set a notebook parameter.")
def main(test: bool, site: bool, only: Sequence[str], pairs: Sequence[tuple[str, str]], **flags: Any) -> None:
    """Rebuild every table and figure from the committed records.

    With -p, --store or --profile, the output goes to build/ and the committed files stay.
    With -p and no --store, new records go to gnnlib-runs/notebooks/, which git ignores.
    """
    # Kernels run in this environment, and find a user's own models where this command was given.
    search = [str(ROOT), str(ROOT / "notebooks"), os.getcwd(), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(JUPYTER_PREFER_ENV_PATH="1", PYTHONPATH=os.pathsep.join(search))
    sys.path.append(os.getcwd())
    try:
        if site:
            if test or only or pairs or any(flags.values()):
                raise InputError(
                    "--site builds the website from the saved notebooks. It takes no other option."
                )
            from gnnstudy.rebuild.site import build_site  # it needs the extra `site`

            sys.exit(build_site(ROOT))
        paths = find(*only)
        given = read_parameters(paths, flags, pairs)
        if test and given:
            raise InputError("--test checks the committed notebooks. It takes no option but --only.")
        if test:
            sys.exit(run_checks(ROOT, list(paths.values())))
        is_experiment = pairs and (given.get("train") or (ROOT / READER_STORE).is_dir())
        store = Path(given.get("store") or ROOT / (READER_STORE if is_experiment else "results"))
        if given.get("dry_run"):
            return dry_run(paths, given, store)
        aside = bool(pairs) or "store" in given or "profile" in given
        sys.exit(rebuild(paths, given, store, aside=aside))
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


def find(*only: str) -> dict[str, Path]:
    """The notebooks whose path contains one of `only`, by name."""
    folder = ROOT / "notebooks"
    paths = [path for path in sorted(folder.rglob("*.ipynb")) if ".ipynb_checkpoints" not in path.parts]
    named = {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}
    return {name: named[name] for name in selected(named, only)}


def read_parameters(
    paths: Mapping[str, Path], flags: Mapping[str, Any], pairs: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    """The parameters that the command line sets, checked before any notebook starts."""
    given = {name: value for name, value in flags.items() if value not in (None, False)}
    known = dict.fromkeys(name for path in paths.values() for name in notebooks.declared(path))
    for name, value in pairs:
        if name not in known:
            raise InputError(
                f"Unknown parameter {name!r}. These notebooks take: {', '.join(known) or 'none'}."
            )
        given[name] = ",".join(map(_absolute, value.split(",")))
    for name in given.keys() & STANDARD:
        given[name] = parse(name, given[name])
    if given.get("store"):
        given["store"] = str(Path(given["store"]).expanduser().resolve())
    for name in ("scheduler", "shard"):
        if given.get(name) and not (given.get("train") or given.get("dry_run")):
            raise InputError(f"--{name} says how to train, so it needs --train.")
    return given


def _absolute(value: str) -> str:
    """Make `value` absolute if it is a path, because a notebook runs in its own folder."""
    looks_like_path = any(mark in value for mark in (".", "/", os.sep))
    return str(Path(value).resolve()) if looks_like_path and os.path.exists(value) else value


def dry_run(paths: Mapping[str, Path], given: Mapping[str, Any], store: Path) -> None:
    """Print the runs that are missing. One list covers all the notebooks, since they share runs."""
    from gnnstudy.notebook import left_out
    from gnnstudy.papers.notebooks import GRIDS, SCOPES, notebook_cells
    from gnnstudy.runs.estimates import missing, plan

    cells, others = [], []
    for name, path in paths.items():
        taken = notebooks.declared(path)
        if name in GRIDS:
            overrides = {key: given[key] for key in (*OVERRIDES, "recipe") if key in given and key in taken}
            own = notebook_cells(name, given.get("profile", "laptop"), store, **overrides)
            cells += own
            if left := left_out(overrides, {each for cell in own for each in (cell.dataset, cell.model)}):
                reason = f"This experiment {SCOPES[name]}" if name in SCOPES else "The notebook says why"
                click.echo(f"Left out of {name}: {', '.join(left)}. {reason}.")
        elif "train" in taken:
            others.append(name)
    click.echo(plan(missing(cells, store, given.get("shard"))))
    if others:
        click.echo(f"Not in the estimate: the counts, timings and live runs of {', '.join(others)}.")


def rebuild(paths: Mapping[str, Path], given: Mapping[str, Any], store: Path, *, aside: bool) -> int:
    """Train if asked, then run every notebook on the records. Returns the exit status."""
    start = time.monotonic()
    output = ROOT / "build" if aside else ROOT
    os.environ.update(GNNLIB_REBUILD_FIGURES=str(output / "figures"), GNNLIB_REBUILD_STORE=str(store))
    order = [[name for name in paths if name not in LAST], [name for name in paths if name in LAST]]
    train = given.get("train", False)
    if train and given.get("store"):
        Path(given["store"]).mkdir(parents=True, exist_ok=True)
    failed = []
    if train:
        failed = [name for names in order for name in names if not _train(name, paths[name], given)]

    # The saved notebook is a second run that only reads, so it has no progress bar and nbval can repeat it.
    shown = {name: value for name, value in given.items() if name not in EXECUTION} if aside else {}
    folder = output / "notebooks"
    workers = min(given.get("jobs") or joblib.cpu_count(), len(paths), 8)
    for names in order:
        tasks = (
            joblib.delayed(_read)(name, paths[name], shown, folder / f"{name}.ipynb", not (aside or train))
            for name in names
            if name not in failed
        )
        for name, worked, message in joblib.Parallel(workers, return_as="generator_unordered")(tasks):
            click.echo(f"{'ok' if worked else 'FAILED':>6}  {name}")
            if message:
                click.echo(message, err=True)
            if not worked:
                failed.append(name)
    if failed:
        click.echo(f"{len(failed)} of {len(paths)} notebooks failed: {', '.join(failed)}.", err=True)
        return 1

    if not aside and (ROOT / "docs").is_dir():
        for page, text in pages(ROOT).items():
            write(page, text.encode())

    place = "build/" if aside else ""
    sources = f"results/ and {READER_STORE.as_posix()}/" if store == ROOT / READER_STORE else "results/"
    click.echo(
        f"\nRebuilt {counted(len(paths), 'notebook')} from the records in "
        f"{given.get('store') or sources} in {time.monotonic() - start:.0f} s. "
        f"See {place}figures/ and {place}notebooks/."
    )
    if not train:
        click.echo(
            "No recorded run was trained again. To train what is missing: ./run_all.sh --train\n"
            "To retrain everything from scratch: ./run_all.sh --train --store new/  (cost: add --dry-run)"
        )
    return 0


def _train(name: str, path: Path, given: Mapping[str, Any]) -> bool:
    """Run a notebook to train its runs, without saving it. Returns whether that worked."""
    taken = notebooks.declared(path)
    # Timings and counts cannot be shared out, and every shard would repeat them.
    if "train" not in taken or (given.get("shard") and "shard" not in taken):
        return True
    click.echo(f" train  {name}")
    try:
        notebooks.execute(path, given, progress=True)
    except notebooks.NotebookError as error:
        click.echo(error, err=True)
        return False
    return True


def _read(
    name: str, path: Path, parameters: Mapping[str, Any], target: Path, keep_live: bool
) -> tuple[str, bool, str]:
    """Run a notebook and save it. Returns its name, whether that worked, and its error or warnings."""
    try:
        warnings = notebooks.save(notebooks.execute(path, parameters), target, keep_live=keep_live)
    except notebooks.NotebookError as error:
        return name, False, str(error)
    return name, True, "".join(warnings).rstrip()


if __name__ == "__main__":
    main(prog_name="./run_all.sh")
