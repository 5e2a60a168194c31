"""Formats the scores of several runs."""

from statistics import mean, stdev

from onstream_bench.live import Json


def percent(results: list[Json], key: str) -> str:
    """The mean of a score, and with several seeds its standard deviation."""
    values = [100 * result[key] for result in results]
    return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if values[1:] else "")
