"""Fetch a dataset's raw files. A download is checked in a temporary folder, and kept only if it is sound."""

import os
import shutil
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path
from urllib.parse import urlsplit

from gnnlib.atomic import written_whole
from gnnlib.data.cache import locked
from gnnlib.data.catalog import DATASETS
from gnnlib.data.sources import Source
from gnnlib.errors import MissingDataError

TIMEOUT = 30.0  # seconds of silence
PAUSES = (1.0, 4.0)  # seconds before each further attempt, unless the server asks for more
LONGEST_PAUSE = 120.0  # seconds; if the server asks for more, the download fails at once


def fetch(name: str, source: Source) -> Path:
    """Download the files that the dataset lacks, and return its folder."""

    def refusal(reason: str) -> MissingDataError:
        files = source.missing()
        listed = ", ".join(files[:3]) + (f" and {len(files) - 3} more files" if len(files) > 3 else "")
        return MissingDataError(
            f"Dataset {name!r} is not on disk, and {reason}. Put {listed} in {source.path} (see "
            f"{source.files[files[0]]}), or point GNNLIB_DATA at a folder that holds {source.folder}."
        )

    if not source.missing():
        return source.path
    if not all(source.files.values()):
        raise MissingDataError(
            f"Dataset {name!r} is not in {source.path}, and it cannot be downloaded: it is an incomplete "
            f"copy with no address. Use the official dataset, {DATASETS[name].stands_in_for!r}, which can be."
        )
    if os.environ.get("GNNLIB_OFFLINE", "").lower() not in ("", "0", "false", "no"):
        raise refusal("GNNLIB_OFFLINE forbids downloads")
    with locked(f"download-{source.folder.replace('/', '-')}"):
        while files := source.missing():
            url = _mirrored(source.files[files[0]])
            print(f"Downloading {url}", file=sys.stderr)
            try:
                _download_with_retries(url, source, files[0])
            except OSError as error:
                raise refusal(f"its download from {url} failed ({error})") from None
    return source.path


def _mirrored(url: str) -> str:
    """With GNNLIB_MIRROR set, https://HOST/PATH becomes MIRROR/HOST/PATH."""
    mirror = os.environ.get("GNNLIB_MIRROR", "").strip()
    if not mirror:
        return url
    if urlsplit(mirror).scheme not in ("http", "https"):
        raise MissingDataError(
            f"GNNLIB_MIRROR must start with http:// or https://, but it is {mirror!r}. "
            "To use a folder of datasets, set GNNLIB_DATA instead."
        )
    return f"{mirror.rstrip('/')}/{url.partition('://')[2]}"


def _download_with_retries(url: str, source: Source, file: str) -> None:
    for pause in PAUSES:
        try:
            return _download(url, source, file)
        except OSError as error:  # the errors of requests are of this kind too
            time.sleep(max(pause, _requested_pause(error)))
    return _download(url, source, file)


def _requested_pause(error: OSError) -> float:
    """The seconds that the server's Retry-After asks for. Raises if another attempt is of no use."""
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    response = getattr(error, "response", None)
    if response is None:
        return 0
    try:
        seconds = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except InvalidHeader:
        seconds = 0
    if seconds > LONGEST_PAUSE:
        raise OSError(f"the server asks us to come back in {seconds:,.0f} s")
    if not seconds and response.status_code < 500 and response.status_code not in (408, 429):
        raise error
    return seconds


def _download(url: str, source: Source, file: str) -> None:
    import pooch  # not needed for a dataset on disk, and slow to import

    with tempfile.TemporaryDirectory() as scratch:
        received = Path(scratch, "received")
        pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=2**16)(url, str(received), None)
        if expected := source.sha256(file):
            if (found := pooch.file_hash(str(received))) != expected:
                raise OSError(f"what arrived is not the official file: its SHA-256 is {found}")
        else:
            _check_archive(received)
        if url.endswith(".zip"):
            _unpack(received, source)
        else:
            with received.open("rb") as content, written_whole(source.path / file) as target:
                shutil.copyfileobj(content, target)


def _check_archive(path: Path) -> None:
    """Every download without a known hash is a .zip or an .npz, whose members carry their own checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            sound = archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        sound = False
    if not sound:
        raise OSError("what arrived is not a whole archive: it may be a login page, or cut short")


def _unpack(path: Path, source: Source) -> None:
    """Take the missing files, and no others, from the archive's top folder."""
    with zipfile.ZipFile(path) as archive:
        members = {member.partition("/")[2]: member for member in archive.namelist()}
        wanted = source.missing()
        if absent := [file for file in wanted if file not in members]:
            raise OSError(f"the archive does not hold {absent[0]}")
        for file in wanted:
            with archive.open(members[file]) as content, written_whole(source.path / file) as target:
                shutil.copyfileobj(content, target)
