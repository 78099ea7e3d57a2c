"""Text tables for the terminal and for Markdown, and the formatting of metrics, periods and settings."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, NamedTuple

MISSING_CELL = "-"
COLUMN_SEPARATOR = "  "
MAX_DECIMALS = 6  # one row in a hundred million; smaller percentages are rounding errors


class ColumnSpan(NamedTuple):
    """A title above consecutive columns."""

    title: str
    column_count: int


@dataclass(frozen=True)
class TextTable:
    """A table of formatted, unescaped cells. With an empty `header` it is a list of names and values."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    spans: Sequence[ColumnSpan] = ()  # if present, they cover all columns
    bold_cells: Collection[tuple[int, int]] = ()  # row and column indices

    def to_text(self) -> str:
        """Return the title and the aligned columns, without the note."""
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        span_titles = []
        start = 0
        for span in self.spans:
            end = start + span.column_count
            span_width = sum(widths[start:end]) + len(COLUMN_SEPARATOR) * (span.column_count - 1)
            widths[end - 1] += max(len(span.title) - span_width, 0)
            span_titles.append(span.title.ljust(span_width))
            start = end
        padded_rows = [list(map(str.ljust, row, widths)) for row in rows]
        lines = [COLUMN_SEPARATOR.join(cells).rstrip() for cells in (span_titles, *padded_rows) if cells]
        return "\n".join([self.title, *lines])

    def to_markdown(self) -> str:
        """Return a section with the title, the table and the note. Span titles become prefixes of the column names."""
        prefixes = [f"{span.title}: " if span.title else "" for span in self.spans for _ in range(span.column_count)]
        names = self.header or [""] * len(self.rows[0])
        header = [escape_markdown(prefix + name) for prefix, name in zip_longest(prefixes, names, fillvalue="")]
        rows = [header, ["---"] * len(header), *self.format_rows(escape_markdown, "**{}**")]
        table = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
        return f"## {escape_markdown(self.title)}\n\n{table}\n\n{escape_markdown(self.note)}".rstrip()

    def format_rows(self, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
        """Return the rows with `escape` applied to each cell, and the format string `bold_template` to bold cells."""
        return [
            [
                bold_template.format(escape(cell)) if (row_index, column_index) in self.bold_cells else escape(cell)
                for column_index, cell in enumerate(cells)
            ]
            for row_index, cells in enumerate(self.rows)
        ]


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with a backslash before each character that Markdown interprets."""
    return re.sub(r"([\\`*_\[\]<>|&!#~$])", r"\\\1", " ".join(text.split()))


def format_percent(mean: float | None, sd: float | None = None, *, min_decimals: int = 1, sign: str = "-") -> str:
    """Return fractions as "67.2" or "67.2 ± 0.3", with at least two significant digits of `mean` and no percent sign.

    `sign` is the sign option of a format specification. A `mean` of None gives `MISSING_CELL`.
    """
    if mean is None:
        return MISSING_CELL
    decimal_count = _count_decimals(mean, min_decimals)
    text = f"{100 * mean:{sign}.{decimal_count}f}"
    return text if sd is None else f"{text} ± {100 * sd:.{decimal_count}f}"


def format_interval(estimate: float, lower: float, upper: float) -> str:
    """Return a difference of fractions in signed percentage points, such as "+0.24 (−0.031 to +5.2)"."""
    texts = [format_percent(value, sign="+") for value in (estimate, lower, upper)]
    return "{} ({} to {})".format(*texts).replace("-", "−")


def format_timestamp(timestamp: str, precision: str = "minute") -> str:
    """Truncate an ISO 8601 `timestamp` to the "year", "month", "day", "minute" or "second", as in 2022-09-08 16:12."""
    lengths = {"year": 4, "month": 7, "day": 10, "minute": 16, "second": 19}
    return timestamp[: lengths[precision]].replace("T", " ")


def format_period(bounds: Sequence[str], precision: str = "minute") -> str:
    """Return the first and the last timestamp of a period as "FIRST to LAST". See `format_timestamp`."""
    return " to ".join(format_timestamp(bound, precision) for bound in bounds)


def format_settings(settings: Mapping[str, Any]) -> str:
    """Return `settings` as command-line overrides, such as "view=past references=false"."""
    return " ".join(f"{key}={_format_setting_value(value)}" for key, value in settings.items())


def _format_setting_value(value: Any) -> str:
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _count_decimals(fraction: float, min_decimals: int) -> int:
    """Return the number of decimals that shows `fraction` as a percentage with at least two significant digits."""
    magnitude = round(abs(100 * fraction), MAX_DECIMALS)
    if not magnitude > 0:
        return min_decimals
    exponent = math.floor(math.log10(float(f"{magnitude:.2g}")))  # after rounding, so that 0.999 is shown as 1.0
    return min(max(1 - exponent, min_decimals), MAX_DECIMALS)
