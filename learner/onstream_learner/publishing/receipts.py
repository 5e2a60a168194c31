"""Keeps the receipts for recent records, for reports to carry."""

import time
from collections import deque

from onstream_core.wire.receipts import KEPT_SECONDS, Receipt

MOST_KEPT = 500


class RecentReceipts:
    def __init__(self) -> None:
        # Each with the time of its first report, or 0 until then.
        self._receipts: deque[tuple[float, Receipt]] = deque(maxlen=MOST_KEPT)
        self.has_unsent = False

    def add(self, receipt: Receipt) -> None:
        self._receipts.append((0.0, receipt))
        self.has_unsent = True

    def take(self) -> tuple[Receipt, ...]:
        """The receipts for the next report: the new ones, and those first sent a moment ago."""
        now = time.monotonic()
        kept = [(sent or now, receipt) for sent, receipt in self._receipts]
        self._receipts.clear()
        self._receipts.extend(pair for pair in kept if now - pair[0] < KEPT_SECONDS)
        self.has_unsent = False
        return tuple(receipt for _, receipt in self._receipts)
