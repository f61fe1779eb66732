"""A user's delimited file as lines: its header, and the rows that pandas is to parse.

pandas pads a short row without a word and cannot say which line a row came from, so the lines pass through
here first.
"""

import csv
import gzip
import io
import re
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, tee
from pathlib import Path

import charset_normalizer
import numpy as np

from gnnlib.errors import InputError

MAX_BYTES = 2 * 2**30  # after decompression
MAX_LINES = 50_000_000
HEADER_WITHIN = 100  # lines
SEPARATORS = ",;\t|"
COMMENTS = ("#", "%")  # in a file with no header, as SNAP and KONECT write them
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

OTHER_FORMATS = {
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded",
    rb"\x93NUMPY": "a NumPy array",
    rb"BZh\d|\xfd7zXZ": "compressed, but not with gzip",
}


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line: int  # 0 if the file has no header, and its columns were named by their position


def read_bytes(path: Path) -> bytes:
    """The content of a file or a pipe, decompressed if it is in gzip."""
    data = io.BytesIO()
    try:
        with path.open("rb") as file:
            stream = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
            while data.tell() <= MAX_BYTES and (block := stream.read(2**20)):
                data.write(block)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged or incomplete gzip file. Compress it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if data.tell() > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES / 2**30:g} GiB. Leave out rows or columns.")
    return data.getvalue()


def text_lines(path: Path, data: bytes) -> tuple[Iterator[str], str]:
    """The lines of a text file, whatever its line endings, and its encoding."""
    for magic, what in OTHER_FORMATS.items():
        if re.match(magic, data):
            raise InputError(f"{path} is {what}. Save it as CSV.")
    # A table is not prose: judged by its looks, `Zürich;€5` in UTF-8 passes for Windows-1252. With a sample
    # of one byte and no threshold, only the byte-order mark and the validity of the bytes decide.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, steps=1, chunk_size=1, threshold=np.inf, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in (text := str(match)):
        raise InputError(
            f"{path} holds binary data, or text that is not UTF-8, Windows-1252, or UTF-16 with a byte-order "
            "mark. Save it as CSV in UTF-8."
        )
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"{path} is past the limit of {MAX_LINES:,} lines. Leave out rows.")
    csv.field_size_limit(2**31 - 1)  # the default, 128 KiB, refuses a cell that holds a document
    # `chain` lets go of the bytes after the last line, before pandas needs the memory.
    return chain(io.TextIOWrapper(io.BytesIO(data), match.encoding)), match.encoding


def find_header(head: list[str], recognise: Callable[[list[str]], bool]) -> Header | None:
    """The first line whose fields, under some separator, are recognised. What is above it is a title."""
    for separators in (SEPARATORS, " "):  # spaces come last, since they also part the words of a title
        for number, line in enumerate(head, 1):
            for separator in separators:
                # numpy writes a header as a comment, but a comment above an edge list may just be prose.
                if line.startswith("#") and (separator == " " or separator not in first_row(head[number:])):
                    continue
                if recognise(names := split_names(line, separator)):
                    return Header(names, separator, number)
    return None


def implied_header(head: list[str], names: Sequence[str]) -> Header | None:
    """For a file with no header: `names` for its first columns, if it has two or more."""
    row = first_row(head)
    separator = next((mark for mark in "\t;|," if mark in row), " ")  # beside any other, a comma is decimal
    width = len(split_names(row, separator))
    return Header(by_position(names, width), separator, 0) if names and width > 1 else None


def by_position(names: Sequence[str], width: int) -> list[str]:
    """Names for `width` columns: the given ones, and then `column 4` and so on."""
    return [names[i] if i < len(names) else f"column {i + 1}" for i in range(width)]


def first_row(lines: list[str]) -> str:
    """The first line that is neither blank nor a comment, or an empty text."""
    return next(
        (line for line in lines if line.strip() and not line.lstrip("\ufeff").startswith(COMMENTS)), ""
    )


def split_names(line: str, separator: str) -> list[str]:
    """The fields of a line, without outer spaces and without the empty ones at its end."""
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    names = [field.strip().lstrip("\ufeff") for field in fields]
    while names and not names[-1]:
        names.pop()
    return names


def checked_rows(path: Path, lines: Iterator[str], header: Header) -> tuple[bytes, np.ndarray]:
    """The rows among the lines below the header, as UTF-8, and the line on which each starts."""
    separator, width = header.separator, len(header.names)
    blank, first_name = f"{separator} \t\n\xa0\x1a", next(name for name in header.names if name)
    rows, starts, number = io.BytesIO(), array("i"), header.line
    for line in lines:
        start, number = number + 1, number + 1
        if not line.strip(blank) or (not header.line and line.lstrip("\ufeff").startswith(COMMENTS)):
            continue
        # Most lines are plain, and counting their separators is ten times faster than splitting them.
        if '"' in line or line.count(separator) != width - 1 or first_name in line:
            try:
                taken, fields = _record(line, lines, separator)
                line, number = "".join(taken), number + len(taken) - 1
                if not _is_row(line, fields, header):
                    continue
            except csv.Error as error:
                raise InputError(f"{path}, line {start}: {error}.") from error
        rows.write(line.encode())
        starts.append(start)
    if not starts:
        raise InputError(f"{path} has a header, on line {header.line}, but no rows.")
    return rows.getvalue(), np.asarray(starts)


def _record(line: str, following: Iterator[str], separator: str) -> tuple[list[str], list[str]]:
    """The lines and the fields of one record, which runs on while a quote is open."""
    to_split, to_keep = tee(chain([line], following, [""]))
    reader = csv.reader(to_split, delimiter=separator, skipinitialspace=True)
    fields = next(reader)
    taken = [next(to_keep) for _ in range(reader.line_num)]
    if len(taken) > 1:  # two stray quotes would swallow the rows between them
        try:
            next(csv.reader(taken, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error as error:
            raise csv.Error("a quote opens here and is not closed") from error
    return taken, fields


def _is_row(record: str, fields: list[str], header: Header) -> bool:
    """False for an empty record, a comment or the header again. A row of another width is an error."""
    width = len(header.names)
    repeats = header.names[-1] in record and split_names(record, header.separator) == header.names
    if repeats or not "".join(fields).strip():
        return False
    if len(fields) != width and record.lstrip().startswith(("#", "```")):
        return False
    if len(fields) < width:
        fix = "Complete the row or remove it"
    elif "".join(fields[width:]).strip():
        fix = f"Put quotes around any value that contains {header.separator!r}"
    else:
        return True
    found = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
    model = f"the header on line {header.line}" if header.line else "the first row"
    raise csv.Error(f"the row has {found}, but {model} has {width}. {fix}")
