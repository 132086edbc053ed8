"""The page model and its plain-text renderer. Styles are separate fields, so user text is never parsed as markup."""

from collections.abc import Sequence
from typing import NamedTuple

from pool.core.codec import escape_unprintable

_PLAIN_BAR_WIDTH = 24


class Span(NamedTuple):
    """Text with a `rich` style."""

    text: str
    style: str = ""


class Bar(NamedTuple):
    """A horizontal bar that is filled from `start` to `end`, both fractions of its width."""

    start: float
    end: float
    style: str = ""

    def split_width(self, width: int) -> tuple[int, int, int]:
        """Divide `width` into the cells before, in and after the filled part, which gets at least one."""
        before = min(int(self.start * width), width - 1)
        filled = min(max(round(self.end * width) - before, 1), width - before)
        return before, filled, width - before - filled


Cell = Span | Bar


class Column(NamedTuple):
    """A column's title, and how the column adapts to a narrow terminal."""

    title: str
    is_right_aligned: bool = False
    min_width: int | None = None  # the width that it may be truncated to; None if it must not be truncated
    drop_priority: int = 0  # If truncation is not enough, columns are dropped, highest first; 0 is never dropped.


class Table(NamedTuple):
    """Rows with one cell for each of `columns`."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]

    def list_nonempty_columns(self) -> list[tuple[Column, list[Cell]]]:
        """Return each column that has a non-empty cell, with its cells escaped for printing."""
        columns = [
            (column, [_escape_cell(row[index]) for row in self.rows]) for index, column in enumerate(self.columns)
        ]
        return [
            (column, cells) for column, cells in columns if any(isinstance(cell, Bar) or cell.text for cell in cells)
        ]


Line = list[Span]
Page = list[Line | Table]


def escape_line(text: str) -> str:
    """Escape the control characters of `text` and replace its tabs, so that it prints as one line of known width."""
    return escape_unprintable(text).replace("\t", " ")


def format_duration(seconds: float) -> str:
    """Format `seconds` like `250ms`, `1.5s`, `2m05s` or `1h30m`."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s".replace(".0s", "s")
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return f"{minutes}m{remaining_seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def render_plain(page: Page) -> str:
    """Render `page` without styles or a width limit."""
    lines = []
    for part in page:
        if isinstance(part, Table):
            lines += _render_table(part)
        else:
            lines.append("".join(escape_line(span.text) for span in part))
    return "\n".join(lines)


def _escape_cell(cell: Cell) -> Cell:
    return cell if isinstance(cell, Bar) else Span(escape_line(cell.text), cell.style)


def _render_table(table: Table) -> list[str]:
    """Return the lines of `table`. An empty cell becomes a dash, so that `awk` finds the same fields in each line."""
    columns = []
    for column, cells in table.list_nonempty_columns():
        texts = [column.title, *(_render_bar(cell) if isinstance(cell, Bar) else cell.text or "-" for cell in cells)]
        width = max(map(_measure_text, texts))
        padded = ((text, " " * (width - _measure_text(text))) for text in texts)
        columns.append([padding + text if column.is_right_aligned else text + padding for text, padding in padded])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _measure_text(text: str) -> int:
    if text.isascii():  # The usual case, in which `status` avoids importing `rich`.
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _render_bar(bar: Bar) -> str:
    before, filled, after = bar.split_width(_PLAIN_BAR_WIDTH)
    return "." * before + "#" * filled + "." * after
