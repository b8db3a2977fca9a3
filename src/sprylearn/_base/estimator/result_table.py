"""A table of fitted figures that prints neatly and needs no DataFrame library."""

from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

type Cells = Sequence[Sequence[str]]  # rows of a table, whose first row and first column are headings


class Summary(dict[str, np.ndarray]):
    """Columns by name. `pandas.DataFrame(summary)` and `polars.DataFrame(summary)` read it."""

    def __repr__(self) -> str:
        columns = []
        for name, values in self.items():
            numeric = values.dtype.kind == "f"
            cells = [name, *(f"{value:.6g}" if numeric else str(value) for value in values.tolist())]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
        return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def aligned(cells: Cells) -> str:
    """A table as plain text."""
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)]).rstrip() for row in cells
    )


def format_html_table(heading: str, tables: Sequence[Cells], notes: Sequence[str]) -> str:
    """Tables for a notebook. Its class keeps Jupyter from reading dollar signs as mathematics."""

    def tagged(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    parts = [tagged("p", [heading])]
    for titles, *rows in tables:
        body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows)
        parts.append(f"<table><thead><tr>{tagged('th', titles)}</tr></thead><tbody>{body}</tbody></table>")
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}{tagged("p", notes)}</div>'


def column_names(model: Any) -> list[str]:
    """The fitted names of the columns, or x0, x1 and so on."""
    names = vars(model).get("feature_names_in_")
    return [f"x{j}" for j in range(model.n_features_in_)] if names is None else names.tolist()
