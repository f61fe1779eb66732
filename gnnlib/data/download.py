"""Fetch a dataset's raw files. Each download times out, is retried, and lands whole or not at all."""

import os
import shutil
import sys
import tempfile
import time
import urllib.request
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.error import HTTPError

from gnnlib.atomic import written_whole
from gnnlib.data.cache import data_root, locked
from gnnlib.data.catalog import DATASETS
from gnnlib.data.sources import Source
from gnnlib.errors import MissingDataError

TIMEOUT = 30.0  # seconds of silence
PAUSES = (1.0, 4.0)  # seconds before each further attempt

_FAILURES = (OSError, HTTPException, zipfile.BadZipFile, zlib.error)


def fetch(name: str, source: Source) -> Path:
    """The dataset's folder, after downloading the files that it lacks."""
    folder = data_root() / source.folder

    def missing() -> list[str]:
        return [file for file in source.files if not (folder / file).is_file()]

    def refusal(reason: str) -> MissingDataError:
        files = missing()
        listed = ", ".join(files[:3]) + (f" and {len(files) - 3} more files" if len(files) > 3 else "")
        return MissingDataError(
            f"Dataset {name!r} is not on disk, and {reason}. Put {listed} in {folder} (see "
            f"{source.files[files[0]]}), or point GNNLIB_DATA at a folder that holds {source.folder}."
        )

    if not missing():
        return folder
    if not all(source.files.values()):
        raise MissingDataError(
            f"Dataset {name!r} is not in {folder}, and it cannot be downloaded: it is an incomplete copy "
            f"with no address. Use the official dataset, {DATASETS[name].stands_in_for!r}, which can be."
        )
    if os.environ.get("GNNLIB_OFFLINE", "").lower() not in ("", "0", "false", "no"):
        raise refusal("GNNLIB_OFFLINE forbids downloads")
    with locked(f"download-{name}"):
        while files := missing():
            url = source.files[files[0]]
            print(f"Downloading {url}", file=sys.stderr)
            try:
                _retry(url, folder, files[0])
            except _FAILURES as error:
                raise refusal(f"its download failed ({error})") from None
            if files[0] in missing():
                raise refusal("the downloaded archive does not hold it all")
    return folder


def _retry(url: str, folder: Path, file: str) -> None:
    for pause in (*PAUSES, None):
        try:
            if url.endswith(".zip"):
                with tempfile.TemporaryFile() as archive:
                    _receive(url, archive)
                    _unpack(archive, folder)
            else:
                with written_whole(folder / file) as target:
                    _receive(url, target)
            return
        except _FAILURES as error:
            lasting = isinstance(error, HTTPError) and error.code < 500 and error.code not in (408, 429)
            if pause is None or lasting:
                raise
            time.sleep(pause)


def _receive(url: str, target: IO[bytes]) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT) as response:
        shutil.copyfileobj(response, target)
        if response.length:  # http.client takes an early end for the end
            raise ConnectionError(f"the connection closed {response.length:,} bytes early")


def _unpack(archive: IO[bytes], folder: Path) -> None:
    """Add the files of the archive's top folder to `folder`, replacing none."""
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            path = folder.joinpath(*member.filename.split("/")[1:])
            inside = folder.resolve() in path.resolve().parents
            if inside and not member.is_dir() and not path.exists():
                with opened.open(member) as content, written_whole(path) as target:
                    shutil.copyfileobj(content, target)
