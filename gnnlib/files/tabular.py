"""The one reader of users' delimited files: named columns of text or numbers, and the line of every row."""

import io
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gnnlib.errors import InputError
from gnnlib.files import delimited

MAX_COLUMNS = 50_000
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
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def printable(name: str, most: int = 40) -> str:
    """A name that cannot break a line or send codes to the terminal."""
    name = "".join(c if c.isprintable() else repr(c)[1:-1] for c in name)
    return name if len(name) <= most else f"{name[: most - 3]}..."


@dataclass(frozen=True)
class Text:
    """A column of text: row i holds `names[codes[i]]`. Work on the names is done once, not once a row."""

    codes: np.ndarray
    names: list[str]

    @staticmethod
    def of(values: pd.Series) -> "Text":
        """Any values as tidy text. A missing one is empty."""
        codes, names = pd.factorize(values)  # a missing value has the code -1, which picks the last name
        missing = [""] if (codes < 0).any() else []
        return Text(codes, [*map(str, names.tolist()), *missing]).renamed(tidy)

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
    path = Path(path)
    with delimited.text_lines(path, delimited.read_bytes(path)) as lines:
        head = list(islice(lines, delimited.HEADER_WITHIN))
        header = delimited.find_header(head, recognise)
        if header is None:
            found = [delimited.split_names(line, mark) for line in head for mark in delimited.SEPARATORS]
            raise _no_header(path, max(found, key=len, default=[]), needs)
        rows, starts = delimited.checked_rows(path, chain(head[header.line :], lines), header)
    as_text, others = _chosen(path, header.names, len(starts), text, wanted)
    columns, decimal = _parse(rows, header, as_text, others)
    return Table(path, header.names, {header.names[i]: columns[i] for i in sorted(columns)}, starts, decimal)


def _no_header(path: Path, found: list[str], needs: str) -> InputError:
    if not found:
        return InputError(f"{path} is empty. It needs a header with {needs}.")
    return InputError(f"{path} needs a header with {needs}. Its columns seem to be {listed(found, 12)}.")


def _chosen(
    path: Path, names: list[str], rows: int, text: Sequence[str], wanted: Callable[[str], bool]
) -> tuple[list[int], list[int]]:
    """The positions of the text columns, and of the other wanted ones. pandas' index is neither."""
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{path} is past the limit of {MAX_COLUMNS:,} columns.")
    keys = set(map(plain, text))
    named = [i for i, name in enumerate(names) if not re.fullmatch(r"(Unnamed: \d+(\.\d+)?)?", name, re.I)]
    as_text = [i for i in named if plain(names[i]) in keys]
    others = [i for i in named if plain(names[i]) not in keys and wanted(names[i])]
    for name, count in Counter(names[i] for i in as_text + others).items():
        if count > 1:
            raise InputError(f"{path}: two columns are named {name!r}. Rename one.")
    if rows * len(as_text + others) > MAX_VALUES:
        raise InputError(f"{path} is past the limit of {MAX_VALUES:,} values. Leave out rows or columns.")
    return as_text, others


def _parse(
    rows: bytes, header: delimited.Header, as_text: list[int], others: list[int]
) -> tuple[dict[int, Text | np.ndarray], str | None]:
    """The columns by position, and the decimal mark if the first rows show one."""

    def read(positions: list[int], **options: Any) -> pd.DataFrame:
        options |= {"skipinitialspace": True, "skip_blank_lines": False, "keep_default_na": False}
        return pd.read_csv(io.BytesIO(rows), sep=header.separator, header=None, usecols=positions, **options)

    sample = read(others, dtype=object, nrows=min(1000, 1 + 20_000 // len(header.names)))
    marks = _decimal_marks(sample.to_numpy().ravel())
    decimal = marks.pop() if len(marks) == 1 else None
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):  # those are read again
        frame = read(
            as_text + others,
            dtype=dict.fromkeys(as_text, object),
            na_values={position: ["", "nan", "NaN", "NA"] for position in others},
            decimal="," if decimal == "," != header.separator else ".",
        )
    columns: dict[int, Text | np.ndarray] = {i: Text.of(frame[i]) for i in as_text}
    columns |= {i: frame[i].to_numpy(np.float64) for i in others if frame[i].dtype.kind in "biuf"}
    if irregular := [i for i in others if i not in columns]:
        frame = read(irregular, dtype=object)
        columns |= {i: Text.of(frame[i]) for i in irregular}
    return columns, decimal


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
