"""What the benchmarks in `suite/` share."""

from harness.bench import Bench
from harness.tables import Table

__all__ = ["Bench", "Table"]
