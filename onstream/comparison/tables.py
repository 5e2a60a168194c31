"""A summary as a table: for the terminal, and in Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Callable

from rich import box
from rich.table import Column, Table
from rich.text import Text

from onstream import terminal
from onstream.comparison.summary import COSTS, NAMES, PAIRED, MeanStd, RowSummary, Summary

LATEX = {
    **{char: "\\" + char for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "λ": r"$\lambda$",
    "μ": r"$\mu$",
}


def grid(lines: list[RowSummary]) -> list[list[str]]:
    """The cells of the table for one of the recipe's columns, with the header as the first row."""
    keys = [*lines[0].scores]
    cells: dict[str, list[str]] = {"": [line.row for line in lines]}
    for key in keys:
        cells[NAMES[key]] = [format_score(line.scores[key]) for line in lines]
        cells[f"Paper's {NAMES[key]}"] = [
            f"{line.paper[key]:.1f}" if line.paper else "" for line in lines
        ]
    for key in PAIRED:
        cells[f"Δ {NAMES[key]}"] = [format_score(line.differences.get(key), "+") for line in lines]
    for key, (header, unit) in COSTS.items():
        cells[header] = [
            _format_amount(line.costs[key] / unit) if key in line.costs else "" for line in lines
        ]
    kept = ([header, *column] for header, column in cells.items() if any(column))
    return [list(row) for row in zip(*kept, strict=True)]


def show(summary: Summary) -> None:
    terminal.say(summary.title, "bold")
    for name, lines in summary.columns().items():
        header, *rows = grid(lines)
        columns = (Column(text.replace(" ", "\n"), justify="right") for text in header[1:])
        table = Table(Column(Text(name)), *columns, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        terminal.show_table(table)
    for note in summary.notes:
        terminal.say(note)
    for warning in summary.warnings:
        terminal.warn(warning)


def as_markdown(summary: Summary) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*|<\[]|\b_|_\b)", r"\\\1", " ".join(text.split()))

    parts = [f"# {escaped(summary.title)}"]
    for name, lines in summary.columns().items():
        cells = grid(lines)
        header, *rows = ("| " + " | ".join(map(escaped, row)) + " |" for row in cells)
        rule = "|---" + "|--:" * (len(cells[0]) - 1) + "|"
        parts += [f"## {escaped(name)}", "\n".join([header, rule, *rows])]
    parts.append("\n".join(f"- {escaped(text)}" for text in summary.notes + summary.warnings))
    return "\n\n".join(parts) + "\n"


def as_latex(summary: Summary) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    comments = ["Needs the package booktabs.", *summary.notes, *summary.warnings]
    parts = ["% " + " ".join(text.split()) for text in comments]
    for name, lines in summary.columns().items():
        cells = grid(lines)
        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in cells)
        parts += [
            "",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{escaped(f'{summary.title}: {name}')}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(parts) + "\n"


def as_csv(summary: Summary) -> str:
    """CSV, with means and standard deviations in separate fields."""
    records = []
    for line in summary.lines:
        record: dict[str, object] = {
            "title": _escape_formula(summary.title),
            "column": _escape_formula(line.column),
            "row": _escape_formula(line.row),
        }
        differences = {f"{key}_difference": value for key, value in line.differences.items()}
        for key, score in (line.scores | differences).items():
            record[key], record[f"{key}_deviation"] = score or (None, None)
        record |= {f"{key}_paper": figure for key, figure in line.paper.items()}
        records.append(record | {key: round(cost) for key, cost in line.costs.items()})
    file = io.StringIO()
    fields = dict.fromkeys(
        key for record in sorted(records, key=len, reverse=True) for key in record
    )
    writer = csv.DictWriter(file, fields, lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue()


FILES: dict[str, Callable[[Summary], str]] = {
    "table.md": as_markdown,
    "table.tex": as_latex,
    "table.csv": as_csv,
}


def format_score(score: MeanStd | None, sign: str = "") -> str:
    if score is None:
        return ""
    deviation = "" if score.deviation is None else f" ± {score.deviation:.1f}"
    return f"{score.mean:{sign}.1f}{deviation}"


def _format_amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def _escape_formula(text: str) -> str:
    """A spreadsheet would take a leading =, +, - or @ for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
