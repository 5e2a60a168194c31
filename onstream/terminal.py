"""Prints the commands' messages, tables and progress bars."""

import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

from onstream_core.doubt import copies
from onstream_core.doubt.accuracy import Accuracy, Source, held_out_accuracy
from onstream_core.wire.messages import Report

MAX_TABLE_WIDTH = 1000  # characters
NO_UNKNOWN = "No answer is `unknown`: only preset `pretrained` can tell what it has never seen."
LINE_EVERY = 10  # seconds between lines of progress, where there is no terminal to redraw

# No markup and no wrapping: paths and labels stay text, and a command can be copied whole.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str = "", style: str | None = None) -> None:
    console.print(text, style=style)


def show_table(table: Table) -> None:
    """Print a table at its full width, since a truncated figure is worse than a wrapped line."""
    width = console.measure(table, options=console.options.update(width=MAX_TABLE_WIDTH)).maximum
    Console(width=width, markup=False, highlight=False, emoji=False).print(table)


def warn(line: str) -> None:
    # A live progress bar redirects sys.stderr, and prints the line above itself.
    print(f"onstream: {line}", file=sys.stderr, flush=True)


class Bar:
    """A progress bar on a terminal, or a plain line every few seconds in a file or pipe."""

    def __init__(self, total: int | None = None) -> None:
        self._total = total
        self._progress = Progress(
            BarColumn(bar_width=8),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False)),
            console=console,
            disable=not console.is_terminal,
            refresh_per_second=4,
        )
        self._task = self._progress.add_task("starting", total=total)
        self._line = self._printed = ""
        self._printed_at = -math.inf

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._progress.stop()
        else:
            self._print()

    def show(self, done: int, text: str) -> None:
        self._line = f"{done:,}{f'/{self._total:,}' if self._total else ''} {text}"
        self._progress.update(self._task, completed=done, description=self._line)
        if not console.is_terminal and time.monotonic() - self._printed_at >= LINE_EVERY:
            self._print()

    def show_report(self, report: Report, scores: str | None = None) -> None:
        """Without `scores`, it gives those of the held-out samples."""
        scores = _held_out_scores(report) if scores is None else scores
        counts = {
            "rejected": report.samples_rejected,
            "repeated": report.samples_repeated,
            "updates dropped": report.updates_dropped,
        }
        faults = "".join(f"  {count:,} {name}" for name, count in counts.items() if count)
        self.show(report.samples_seen, f"learned  {scores}{faults}")

    def _print(self) -> None:
        if self._line != self._printed:
            say(self._line)
            self._printed, self._printed_at = self._line, time.monotonic()


def say_result(result: Mapping[str, Any], path: Path) -> None:
    names = {"A_AUC": "a_auc", "A_last": "a_last", "mean KLR": "klr_avg", "mean KGR": "kgr_avg"}
    say(_percentages({name: result[key] for name, key in names.items()}, 1), "bold")
    if last := Accuracy.of_share(result["a_last"], result["held_out"], Source.HELD_OUT):
        say(f"final accuracy {last}")
    if left_out := result["test_copies"]:
        say(copies.describe(left_out, len(left_out)))
    if result["calibration_error"] is not None:
        say(_percentages({"calibration error": result["calibration_error"]}, 1))
    if result["forgetting"] is not None:
        keys = "forgetting", "backward_transfer", "stability", "plasticity"
        say(_percentages({key.replace("_", " "): result[key] for key in keys}, 1))
    if (every := result["config"]["knowledge_every"]) * 2 > result["samples_seen"]:
        say(f"Mean KLR needs two intervals of {every:,} samples: lower knowledge_every to get it.")
    say(f"Learned {result['samples_seen']:,} samples in {result['seconds']:.0f} s. Wrote {path}")


def _held_out_scores(report: Report) -> str:
    if not (accuracy := held_out_accuracy(report)):
        return ""
    shares = {"A_AUC": report.a_auc, "KLR": report.klr, "KGR": report.kgr}
    # A ratio of over 1 comes from a model that knew next to nothing.
    telling = {name: share for name, share in shares.items() if (share or 0) <= 1}
    return f"accuracy {accuracy}  {_percentages(telling, 0)}"


def _percentages(scores: Mapping[str, float | None], digits: int) -> str:
    return "  ".join(
        f"{name} {value:.{digits}%}" for name, value in scores.items() if value is not None
    )
