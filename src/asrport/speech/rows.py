"""Reads the rows of a list: JSON lines, or a table with a header."""

import csv
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrport.errors import AudioError

MAX_LIST_BYTES = 64 * 10**6
# A table's header may follow a title and notes.
_MAX_LINES_ABOVE_HEADER = 20


@dataclass(frozen=True)
class Row:
    """Values by column name, in lower case. `origin` is the file and line, for messages."""

    values: dict[str, Any]
    origin: str

    def text(self, keys: Iterable[str]) -> str | None:
        """The first of these columns that is not empty."""
        for key in keys:
            value = self.values.get(key)
            if isinstance(value, str | int | float) and (text := str(value).strip()):
                if re.search("[\ud800-\udfff]", text):
                    raise AudioError(
                        f"{self.origin}: {key} holds a lone surrogate, which is not text."
                    )
                return text
        return None

    def seconds(self, keys: Collection[str]) -> float | None:
        """The first of these columns that is not empty, as a time."""
        if (text := self.text(keys)) is None:
            return None
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds < 1e7:
            key = next(key for key in keys if self.text([key]))
            raise AudioError(f"{self.origin}: {key} is {text!r}; expected seconds, such as 1.5.")
        return seconds


def read_text(path: Path) -> str:
    """A text file in UTF-8 or, as spreadsheets save it, UTF-16. A `.gz` is unpacked."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            data: bytes = file.read(MAX_LIST_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise AudioError(f"{path} is damaged: {error}.") from None
    if len(data) > MAX_LIST_BYTES:
        raise AudioError(f"{path} is over the limit of {MAX_LIST_BYTES // 10**6} MB for a list.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise AudioError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:
        raise AudioError(f"{path} is not text: it holds NUL bytes. Save it as UTF-8.")
    return text


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """The origin and the text of each line that is not blank."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _key(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def json_rows(path: Path) -> Iterator[Row]:
    """One object on each line."""
    for origin, line in numbered_lines(path):
        try:
            values = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "too deeply nested")
            raise AudioError(f"{origin}: not one JSON object ({cause}).") from None
        if not isinstance(values, dict):
            raise AudioError(f"{origin}: expected one JSON object per line.")
        yield Row({_key(key): value for key, value in values.items()}, origin)


def table_rows(path: Path, required: Collection[str]) -> Iterator[Row]:
    """The header is the first line that names one of `required`; it also tells the delimiter."""
    lines = io.StringIO(read_text(path), newline=None).readlines()
    for number, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER], 1):
        delimiter = max("\t,;|", key=line.count)
        header = [_key(cell.strip(' "\n')) for cell in line.split(delimiter)]
        if set(header) & set(required):
            header_line = number
            break
    else:
        raise AudioError(f"{path}, line 1: no column is named one of {', '.join(required)}.")
    # Common Voice's TSV files do not quote: a sentence can open a quote that it never closes.
    unquoted = delimiter == "\t" and '"' not in line
    reader = csv.reader(
        lines[header_line:],
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in reader:
            origin = f"{path}, line {header_line + reader.line_num}"
            if "".join(cells[len(header) :]).strip():
                raise AudioError(
                    f"{origin}: {len(cells)} fields under {len(header)} column names. "
                    f"Quote text that holds {delimiter!r}."
                )
            if "".join(cells).strip():
                yield Row(dict(zip(header, cells, strict=False)), origin)
    except csv.Error as error:
        raise AudioError(f"{path}, line {header_line + reader.line_num}: {error}.") from None
