"""Finding the checkout, which holds the notebooks, figures and records that an installed package lacks."""

from pathlib import Path

# The folder that gnnlib is imported from. It is the checkout, unless pip has copied gnnlib elsewhere.
ROOT = Path(__file__).resolve().parents[1]


def is_checkout(folder: Path) -> bool:
    return (folder / "run_all.sh").is_file() and (folder / "gnnlib").is_dir()


def checkout() -> Path:
    """The checkout that holds the working directory, or else the one that gnnlib is imported from.

    With neither, the working directory stands in, since an installed package may be read-only.
    """
    here = Path.cwd()
    return next(filter(is_checkout, (here, *here.parents, ROOT)), here)
