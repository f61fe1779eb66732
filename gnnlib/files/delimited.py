"""A user's delimited file as checked records: compression, encoding, header and field counts.

pandas pads a short row without a word and cannot say which line a row came from, so the lines pass through
here before it parses them.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, cast

from gnnlib.errors import InputError

MAX_BYTES = 2 * 2**30  # after decompression
MAX_LINES = 50_000_000
MAX_COLUMNS = 50_000
HEADER_WITHIN = 100  # lines
BLOCK = 4 * 2**20  # bytes read and parsed at a time; also the longest line

OTHER_FORMATS = {
    rb"PK\x03\x04": "a workbook or a zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded",
    rb"\x93NUMPY": "a NumPy array",
    rb"PAR1": "a Parquet file",
    rb"BZh\d|\xfd7zXZ": "compressed, but not with gzip",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Byte by byte, since the first accent may come on the last line, or in rows pasted in from another file.
codecs.register_error("gnnlib-cp1252", _as_windows_1252)


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line: int
    sample: list[list[str]]  # the first rows below it


class Source:
    """A text file that is within the size limits and can be read more than once."""

    def __init__(self, path: Path) -> None:
        self.path, self._piped = path, None
        try:
            if not path.is_file():
                with path.open("rb") as pipe:
                    self._piped = pipe.read(MAX_BYTES + 1)
            self._check_size(path.stat().st_size if self._piped is None else len(self._piped), 0)
            self.encoding, self.lines = self._scan()
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is a damaged or incomplete gzip file. Compress it again.") from error
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error

    def _check_size(self, size: int, lines: int) -> None:
        if size > MAX_BYTES or lines > MAX_LINES:
            limits = f"{MAX_BYTES / 2**30:g} GiB of text or {MAX_LINES:,} lines"
            raise InputError(f"{self.path} is past the limit of {limits}. Leave out rows or columns.")

    def _bytes(self) -> IO[bytes]:
        raw: IO[bytes] = self.path.open("rb") if self._piped is None else io.BytesIO(self._piped)
        compressed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        if not compressed:
            return raw
        raw.close()
        return cast(IO[bytes], gzip.open(self.path if self._piped is None else io.BytesIO(self._piped)))

    def _scan(self) -> tuple[str, int]:
        """The encoding, and a number that is never below that of the line breaks."""
        with self._bytes() as stream:
            block = stream.read(BLOCK)
            encoding, size, lines = self._encoding(block[:4096]), 0, 0
            while block:
                breaks = block.count(b"\n")
                if b"\r" in block:  # alone, it ends a line too
                    breaks += block.count(b"\r") - block.count(b"\r\n")
                if not breaks and len(block) == BLOCK:
                    raise InputError(
                        f"{self.path} has a line of over {BLOCK >> 20} MiB, so it is not a table."
                    )
                if encoding == "utf-8-sig" and b"\0" in block:
                    raise InputError(f"{self.path} holds binary data, not only text. Save it as CSV.")
                size, lines = size + len(block), lines + breaks
                self._check_size(size, lines)
                block = stream.read(BLOCK)
        return encoding, lines

    def _encoding(self, start: bytes) -> str:
        for magic, what in OTHER_FORMATS.items():
            if re.match(magic, start):
                raise InputError(f"{self.path} is {what}. Save it as CSV.")
        if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            return "utf-32"
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        even, odd = start[::2].count(0), start[1::2].count(0)
        if abs(even - odd) > len(start) / 8:  # UTF-16 with no mark: most high bytes are zero
            return "utf-16-be" if even > odd else "utf-16-le"
        return "utf-8-sig"

    def _text(self) -> IO[str]:
        errors = "gnnlib-cp1252" if self.encoding == "utf-8-sig" else "replace"
        return io.TextIOWrapper(self._bytes(), self.encoding, errors)

    def header(self, recognise: Callable[[list[str]], bool], needs: str) -> Header:
        """The first line whose fields, under some separator, are recognised. What is above it is a title."""
        with self._text() as stream:
            head = stream.readlines(BLOCK // 4)
        widest: list[str] = []
        for number, line in enumerate(head[:HEADER_WITHIN], 1):
            for separator in ",;\t|":
                names = _names(_split(line, separator))
                widest = max(widest, names, key=len)
                if len(names) > MAX_COLUMNS:
                    raise InputError(f"{self.path} is past the limit of {MAX_COLUMNS:,} columns.")
                if recognise(names):
                    below = islice(head, number, number + 1000)
                    return Header(names, separator, number, [_split(row, separator) for row in below])
        if not widest:
            raise InputError(f"{self.path} is empty. It needs a header with {needs}.")
        found = ", ".join(repr(name[:40]) for name in widest[:12]) + ", ..." * (len(widest) > 12)
        raise InputError(f"{self.path} needs a header with {needs}. Its columns seem to be {found}.")

    def batches(self, header: Header) -> Iterator[tuple[str, list[int]]]:
        """The records below the header, a few megabytes at a time, with the line on which each starts."""
        separator, width = header.separator, len(header.names)
        blank, first_name = f"{separator} \t\n\xa0\x1a", next(name for name in header.names if name)
        batch: list[str] = []
        starts: list[int] = []
        size = 0
        with self._text() as stream:
            lines = enumerate(islice(stream, header.line, None), header.line + 1)
            quoted = _QuotedRecords(lines, separator)
            for number, record in lines:
                if not record.strip(blank):
                    continue
                # Most lines are plain, and counting their separators is ten times faster than splitting.
                if '"' in record or record.count(separator) != width - 1 or first_name in record:
                    try:
                        record = _checked(*quoted.read(record), header)
                    except csv.Error as error:
                        raise InputError(f"{self.path}, line {number}: {error}.") from error
                    if not record:
                        continue
                batch.append(record)
                starts.append(number)
                size += len(record)
                if size > BLOCK:
                    yield "".join(batch), starts
                    batch, starts, size = [], [], 0
        if batch:
            yield "".join(batch), starts


class _QuotedRecords:
    """Splits one record at a time, taking further lines while a quoted field is open."""

    def __init__(self, lines: Iterator[tuple[int, str]], separator: str) -> None:
        self.lines, self.separator = lines, separator
        self.first: str | None = None
        self.record = ""
        self.reader = csv.reader(iter(self._next_line, None), delimiter=separator, skipinitialspace=True)

    def _next_line(self) -> str:
        line, self.first = self.first or next(self.lines, (0, ""))[1], None
        if not line:
            raise csv.Error("the file ends inside a quote")
        self.record += line
        return line

    def read(self, line: str) -> tuple[str, list[str]]:
        self.first, self.record = line, ""
        try:
            fields = next(self.reader)
            if len(self.record) > len(line):  # two stray quotes would swallow the rows between them
                next(csv.reader([self.record], delimiter=self.separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise csv.Error("a quote opens here and is not closed, or a field is over 128 KiB") from error
        return self.record, fields


def _checked(record: str, fields: list[str], header: Header) -> str:
    """The record cut to the header's width; nothing if it is empty, a comment or the header again."""
    width = len(header.names)
    if not "".join(fields).strip() or (header.names[-1] in fields[-1] and _names(fields) == header.names):
        return ""
    if len(fields) == width:
        return record
    if record.lstrip().startswith(("#", "```")):
        return ""
    if len(fields) > width and not "".join(fields[width:]).strip():
        if _names(fields) == header.names:
            return ""
        return header.separator.join('"' + field.replace('"', '""') + '"' for field in fields[:width]) + "\n"
    fix = "Complete the row or remove it"
    if len(fields) > width:
        fix = f"Put quotes around any value that contains {header.separator!r}"
    found = f"{len(fields)} field{'s' * (len(fields) > 1)}"
    raise csv.Error(f"the row has {found}, but the header on line {header.line} has {width}. {fix}")


def _split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:  # one huge field: this is not the separator
        return []


def _names(fields: list[str]) -> list[str]:
    names = [field.strip().lstrip("\ufeff") for field in fields]
    while names and not names[-1]:
        names.pop()
    return names
