"""Renders a page for a terminal: in colour, and fitted to its width."""

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from pool.cli.views.table import Bar, Cell, Column, Page, Table, escape_line

_COLUMN_GAP = "  "
_MAX_BAR_WIDTH = 48
_MIN_COLUMN_WIDTH = 6


def make_console() -> Console:
    """Return a console that prints user text literally, without markup, emoji codes or highlighting."""
    return Console(markup=False, emoji=False, highlight=False)


def render_page(page: Page, console: Console) -> Text:
    """Render `page` with its tables fitted to the width of `console`."""
    lines = []
    for part in page:
        if isinstance(part, Table):
            lines += _render_table(part, console)
        else:
            lines.append(Text.assemble(*((escape_line(span.text), span.style) for span in part)))
    return Text("\n").join(lines)


def _render_table(table: Table, console: Console) -> list[Text]:
    cells_by_column = dict(table.list_nonempty_columns())
    content_widths = {
        column: max(len(column.title), *map(_measure_cell, cells)) for column, cells in cells_by_column.items()
    }
    columns = [
        [_render_text(column.title, "dim", column, width)]
        + [
            _render_bar(cell, width, console) if isinstance(cell, Bar) else _render_text(*cell, column, width)
            for cell in cells_by_column[column]
        ]
        for column, width in _fit_columns(content_widths, console.width).items()
    ]
    rows = [Text(_COLUMN_GAP).join(row) for row in zip(*columns, strict=True)]
    for row in rows:
        row.rstrip()
        row.truncate(console.width)
    return rows


def _measure_cell(cell: Cell) -> int:
    return _MAX_BAR_WIDTH if isinstance(cell, Bar) else cell_len(cell.text)


def _fit_columns(content_widths: dict[Column, int], max_width: int) -> dict[Column, int]:
    """Return the columns that fit in `max_width`, with their widths.

    Columns are dropped until the minimum widths of the others fit. The column that is furthest above its minimum is
    then narrowed, repeatedly. `rich.table.Table` cannot replace this: it narrows columns but has no priority by which
    to drop them, so a narrow terminal would show different columns.
    """

    def compute_overflow(widths: dict[Column, int]) -> int:
        return sum(widths.values()) + len(_COLUMN_GAP) * (len(widths) - 1) - max_width

    min_widths = {column: min(width, column.min_width or width) for column, width in content_widths.items()}
    for column in sorted(content_widths, key=lambda column: -column.drop_priority):
        if column.drop_priority and compute_overflow(min_widths) > 0:
            del min_widths[column]
    widths = {column: min(content_widths[column], max_width) for column in min_widths}
    if compute_overflow(min_widths) > 0:  # Nothing is left to drop, so truncate below `min_width`.
        min_widths = {
            column: min(width, _MIN_COLUMN_WIDTH) if column.min_width else width for column, width in min_widths.items()
        }
    for _ in range(compute_overflow(widths)):
        column = max(widths, key=lambda column: widths[column] - min_widths[column])
        if widths[column] > min_widths[column]:
            widths[column] -= 1
    return widths


def _render_text(text: str, style: str, column: Column, width: int) -> Text:
    rendered = Text(text, style)
    rendered.truncate(width, overflow="ellipsis")
    rendered.align("right" if column.is_right_aligned else "left", width)
    return rendered


def _render_bar(bar: Bar, width: int, console: Console) -> Text:
    filled_character, empty_character = "#." if console.options.ascii_only else "━·"
    before, filled, after = bar.split_width(width)
    return Text.assemble(
        (empty_character * before, "dim"), (filled_character * filled, bar.style), (empty_character * after, "dim")
    )
