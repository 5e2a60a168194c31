"""Formats the scores of several runs."""

from onstream.comparison.summary import MeanStd
from onstream.comparison.tables import format_score
from onstream_bench.live import Json


def percent(results: list[Json], key: str) -> str:
    """The mean of a score, and with several seeds its standard deviation."""
    return format_score(MeanStd.of([result[key] for result in results]))
