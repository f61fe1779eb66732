"""The one reader of users' delimited files: named columns of text or numbers, and the line of every row."""

import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlib.errors import InputError
from gnnlib.files.delimited import Header, Source

MAX_VALUES = 250_000_000  # rows times the columns that are read
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "?"})

_FORMULA = re.compile(r"'*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|(?=[{mark}]\d))([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in [(".", ","), (",", ".")]
}


def plain(name: str) -> str:
    """A name without its case, spaces or punctuation, so that `Y True` is `y_true`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. `read_table` undoes this."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def listed(names: Iterable[str], most: int = 6) -> str:
    """Names for a message: quoted, and cut short if there are many."""
    shown = [repr(name if len(name) <= 60 else f"{name[:57]}...") for name in names]
    return ", ".join(shown[:most]) + f" and {len(shown) - most:,} more" * (len(shown) > most)


def printable(name: str, most: int = 40) -> str:
    """A name that cannot break a line or send codes to the terminal."""
    name = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
    return name if len(name) <= most else f"{name[: most - 3]}..."


@dataclass(frozen=True)
class Text:
    """A column of text: row i holds `names[codes[i]]`. Work on the names is done once, not once a row."""

    codes: np.ndarray
    names: list[str]

    def renamed(self, rename: Callable[[str], str]) -> "Text":
        codes, names = pd.factorize(np.array([rename(name) for name in self.names], dtype=object))
        return Text(codes.astype(np.int32)[self.codes], names.tolist())

    def lookup(self, index: dict[str, int]) -> np.ndarray:
        """Each row's entry in `index`, or -1."""
        return np.array([index.get(name, -1) for name in self.names], dtype=np.int64)[self.codes]

    def counts(self, rows: np.ndarray | slice = slice(None)) -> dict[str, int]:
        """How often each name occurs in these rows, if it does."""
        counts = np.bincount(self.codes[rows], minlength=len(self.names)).tolist()
        return {name: count for name, count in zip(self.names, counts, strict=True) if count}

    def __getitem__(self, row: int | np.integer) -> str:
        return self.names[self.codes[row]]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    columns: dict[str, Text | np.ndarray]
    lines: np.ndarray
    decimal: str | None  # the file's decimal mark, if its first rows show one

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int | np.integer) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def find(self, *names: str) -> str | None:
        """The column that goes by one of these names."""
        found = [name for name in self.columns if plain(name) in map(plain, names)]
        if len(found) > 1:
            raise InputError(f"{self.path} has the columns {listed(found)}, which mean the same. Keep one.")
        return found[0] if found else None

    def text(self, *names: str) -> Text | None:
        """The column, read as text, that goes by one of these names."""
        column = self.columns.get(self.find(*names) or "")
        return column if isinstance(column, Text) else None

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, with NaN wherever it holds no number."""
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            return column
        marks = _decimal_marks(column.names)
        mark = marks.pop() if len(marks) == 1 else self.decimal
        values = np.array([_number(text, mark or ".") for text in column.names])
        if mark is None:
            for code, text in enumerate(column.names):
                if "," not in text or np.isnan(other := _number(text, ",")):
                    continue
                if np.isfinite(values[code]) and values[code] != other:
                    raise InputError(
                        f"{self.where(np.argmax(column.codes == code))}: {name!r} is {text!r}, which "
                        f"could be {values[code]:g} or {other:g}. Write numbers with a decimal point and no "
                        "thousands separator."
                    )
                values[code] = other
        return values[column.codes]

    def not_a_number(self, name: str, row: int | np.integer, fix: str) -> InputError:
        column = self.columns[name]
        value = repr(column[row]) if isinstance(column, Text) else str(column[row])
        value = "empty or NaN" if value in ("''", "nan") else value
        return InputError(f"{self.where(row)}: {name!r} is {value}, not a finite number. {fix}")


def read_table(
    path: str | Path,
    *,
    recognise: Callable[[list[str]], bool],
    needs: str,
    text: Sequence[str],
    wanted: Callable[[str], bool],
) -> Table:
    """Read the columns named in `text` as text, and other `wanted` ones as numbers where they are numbers.

    The header is the first line whose names pass `recognise`; `needs` says the same in words.
    """
    source = Source(Path(path))
    header = source.header(recognise, needs)
    keys = set(map(plain, text))
    as_text: list[int] = []
    others: list[int] = []
    seen = set()
    for position, name in enumerate(header.names):
        if not re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", name, re.I) and (plain(name) in keys or wanted(name)):
            if name in seen:
                raise InputError(f"{path}, line {header.line}: two columns are named {name!r}. Rename one.")
            seen.add(name)
            (as_text if plain(name) in keys else others).append(position)
    if source.lines * len(seen) > MAX_VALUES:
        raise InputError(f"{path} is past the limit of {MAX_VALUES:,} values. Leave out rows or columns.")

    sampled = [
        row[i] for row in header.sample[: 1 + 20_000 // len(header.names)] for i in others if i < len(row)
    ]
    marks = _decimal_marks(sampled)
    decimal = marks.pop() if len(marks) == 1 else None
    columns, lines = _parse(source, header, as_text, others, decimal)
    if irregular := [position for position in others if position not in columns]:
        columns |= _parse(source, header, irregular, [], decimal)[0]
    named = {header.names[position]: columns[position] for position in sorted(columns)}
    return Table(source.path, header.names, named, lines, decimal)


def _parse(
    source: Source, header: Header, as_text: list[int], others: list[int], decimal: str | None
) -> tuple[dict[int, Text | np.ndarray], np.ndarray]:
    """The text columns, and those of the others that pandas reads as numbers throughout."""
    # Filled in place: joining batches at the end would double the memory.
    filled: dict[int, np.ndarray] = {p: np.empty(source.lines, np.int32) for p in as_text}
    filled |= {position: np.empty(source.lines) for position in others}
    codes: dict[int, dict[str, int]] = {position: {} for position in as_text}
    lines, n = np.empty(source.lines, np.int32), 0
    missing: Any = {position: ["", "nan", "NaN", "NA"] for position in others}
    for batch, starts in source.batches(header):
        frame = pd.read_csv(
            io.BytesIO(batch.encode()),
            sep=header.separator,
            header=None,
            usecols=as_text + others,
            dtype=dict.fromkeys(as_text, object),
            keep_default_na=False,
            na_values=missing,
            decimal="," if decimal == "," != header.separator else ".",
            skipinitialspace=True,
            low_memory=False,
        )
        rows = slice(n, n := n + len(starts))
        lines[rows] = starts
        for position in list(filled):
            values = frame[position].to_numpy()
            if position in codes:
                local, names = pd.factorize(values)
                known = codes[position]
                filled[position][rows] = np.array([known.setdefault(name, len(known)) for name in names])[
                    local
                ]
            elif values.dtype.kind in "biuf":
                filled[position][rows] = values
            else:
                del filled[position]
    if not n:
        raise InputError(f"{source.path} has a header, on line {header.line}, but no rows.")
    return {
        position: Text(values[:n], list(codes[position])).renamed(tidy) if position in codes else values[:n]
        for position, values in filled.items()
    }, lines[:n]


def tidy(text: str) -> str:
    """Text without what cannot be seen: outer spaces, two spellings of one accent, a spreadsheet's guard."""
    text = text.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").strip("\ufeff\u200b ")
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def _bare(text: str) -> str:
    """A number as a spreadsheet shows it, less its currency or per cent sign, and with a plain minus."""
    text = re.sub(
        r"(?<![\d.,])[$€£]\s?|\s?[$€£%]$", "", unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    )
    return f"-{text.strip('()-')}" if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", text) else text


def _decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that some value needs: 0,5 and 1.234,5 show a comma, but 1,234 shows nothing."""
    marks = set()
    for text in texts:
        if "," in text or "." in text:
            readable = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(_bare(text))]
            if len(readable) == 1:
                marks.add(readable[0])
    return marks


def _number(text: str, mark: str) -> float:
    bare = _bare(text)
    if not _NUMBER[mark].fullmatch(bare):
        return {"true": 1.0, "false": 0.0}.get(text.lower(), np.nan)
    value = float(re.sub(rf"[^\d{mark}eE+-]", "", bare).replace(",", "."))
    return value / 100 if text.endswith("%") else value
