import time

from onstream_core.wire.receipts import Outcome, Receipt
from onstream_learner.publishing.receipts import RecentReceipts


def test_a_receipt_stays_in_the_reports_for_as_long_as_a_request_waits(monkeypatch):
    """The API reads only the latest report, and none while it loads a model."""
    receipts, receipt = RecentReceipts(), Receipt("ticket", Outcome.LEARNED)
    receipts.add(receipt)

    def reported_at(seconds):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: 1000 + seconds)
            return receipts.take()

    assert [reported_at(seconds) for seconds in (0, 29, 31)] == [(receipt,), (receipt,), ()]
