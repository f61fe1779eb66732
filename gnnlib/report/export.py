"""Saving figures so that a rebuild changes a file only when its content has changed."""

import io
import os
import platform
import sys
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib import ft2font
from matplotlib.figure import Figure
from PIL import Image

from gnnlib.report import style
from gnnlib.report.tables import flatten

RENDERER = (
    f"matplotlib {matplotlib.__version__}, FreeType {ft2font.__freetype_version__} "
    f"({ft2font.__freetype_build_type__}), {sys.platform} {platform.machine()}"
)


def write(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that neither a reader nor an interruption meets half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    unfinished.write_bytes(content)
    unfinished.replace(path)


def save_figure(figure: Figure, numbers: pd.DataFrame, stem: Path) -> bytes:
    """Write `stem` as PNG, PDF and CSV, and return the PNG.

    Two builds of matplotlib draw one figure in different bytes. So while the numbers stand, a picture
    is redrawn only by the build that drew it. Delete a picture to have any build redraw it.
    """
    csv, png, pdf = (stem.with_suffix(suffix) for suffix in (".csv", ".png", ".pdf"))
    table = flatten(numbers)
    floats = table.select_dtypes("float").columns
    table[floats] = table[floats].round(10) + 0.0  # rounding noise and -0.0 differ between processors
    text = table.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()
    picture = style.png(figure, Software=RENDERER)
    stands = csv.exists() and csv.read_bytes() == text
    if stands and png.exists() and _same_picture(png, picture):
        picture = png.read_bytes()
    else:
        pdf.unlink(missing_ok=True)
    write(png, picture)
    if pdf.exists():
        pdf.touch()
    else:
        figure.savefig(pdf, metadata={"CreationDate": None, "Creator": None, "Producer": None})
    write(csv, text)  # last, so that an interrupted save is done again
    return picture


def _same_picture(saved: Path, picture: bytes) -> bool:
    try:
        with Image.open(saved) as old, Image.open(io.BytesIO(picture)) as new:
            return old.info.get("Software") != RENDERER or (old.size, old.tobytes()) == (
                new.size,
                new.tobytes(),
            )
    except OSError:
        return False
