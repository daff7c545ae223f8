"""Tables, and their formatting for HTML, CSV and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import UnionType

from medswarm.evaluation.results import Estimate
from medswarm.report.text import format_interval, format_number
from medswarm.utils.io import write_csv, write_text

Cell = str | int | float | Estimate | None  # None is shown as "undefined", and "" as a blank

_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\textquotedbl{}", "`": r"\textasciigrave{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a row, these would extend the line break
)


@dataclass(frozen=True)
class Table:
    """The first cell of each row is its heading."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    styles: dict[str, str] = field(default_factory=dict)  # float format specs by heading; default ".3f"
    collapsed: bool = False

    def format_rows(self) -> list[list[tuple[str, str]]]:
        """Format each cell as (value, interval), where the interval may be empty."""

        def format_cell(cell: Cell, heading: str) -> tuple[str, str]:
            style = self.styles.get(heading, ".3f")
            if isinstance(cell, Estimate):
                return format_number(cell.value, style), format_interval(cell, style)
            return cell if isinstance(cell, str) else format_number(cell, style), ""

        return [list(map(format_cell, row, self.header, strict=True)) for row in self.rows]

    def mark_columns(self, cell_type: type | UnionType = int | float | Estimate | None) -> list[bool]:
        """Mark the columns that contain a `cell_type`, by default the numeric ones."""
        return [
            any(isinstance(row[index], cell_type) for row in self.rows) for index in range(len(self.header))
        ]

    def write_csv(self, path: Path) -> None:
        """Write at full precision, with "low" and "high" columns for each column that has intervals."""
        widths = [3 if has_intervals else 1 for has_intervals in self.mark_columns(Estimate)]

        def split_cell(cell: Cell, width: int) -> list[object]:
            value, interval = (cell.value, cell.interval) if isinstance(cell, Estimate) else (cell, None)
            return ["undefined" if value is None else value, *(interval or ("", ""))][:width]

        header = [
            heading + suffix
            for heading, width in zip(self.header, widths, strict=True)
            for suffix in ("", " low", " high")[:width]
        ]
        rows = (
            [value for values in map(split_cell, row, widths, strict=True) for value in values]
            for row in self.rows
        )
        write_csv(path, header, rows)

    def write_latex(self, path: Path, caption: str) -> None:
        """Write a booktabs table with `caption`."""

        def format_line(cells: Sequence[str]) -> str:
            return " & ".join(map(_escape_latex, cells)) + r" \\"

        rows = [[f"{value} ({ends})" if ends else value for value, ends in row] for row in self.format_rows()]
        lines = [
            r"% Needs \usepackage{booktabs}, and XeLaTeX or LuaLaTeX if a name is not in Latin letters.",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escape_latex(caption)}}}",
            rf"\label{{tab:{self.name}}}",
            rf"\begin{{tabular}}{{{''.join('r' if numeric else 'l' for numeric in self.mark_columns())}}}",
            r"\toprule",
            format_line(self.header),
            r"\midrule",
            *map(format_line, rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        write_text(path, "\n".join(lines) + "\n")


def _escape_latex(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f]+", " ", text).translate(_LATEX_ESCAPES)
