"""Metrics of verdicts, the review queue, and each estimate of accuracy."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_api.monitoring.late_labels import LateLabels
from onstream_api.review.queue import ReviewQueue
from onstream_api.serving.judging import Judges
from onstream_core.doubt.report import ModelReport
from onstream_core.doubt.verdicts import Verdict

# Each metric's help text, and the field of an `Accuracy` that holds its value.
CURRENT = {
    "current_accuracy": ("The served model's accuracy on the current traffic.", "value"),
    "current_accuracy_low": ("The lower end of its 95% interval.", "low"),
    "current_accuracy_high": ("The upper end of its 95% interval.", "high"),
}
ESTIMATES = {
    "estimated_accuracy": ("The served model's accuracy, by the source of the estimate.", "value"),
    "estimated_accuracy_low": ("The lower end of that estimate's 95% interval.", "low"),
    "estimated_accuracy_high": ("The upper end of that estimate's 95% interval.", "high"),
    "estimated_accuracy_samples": ("The number of photos behind that estimate.", "count"),
}


class DoubtMetrics(Collector):
    def __init__(
        self,
        monitor: BusMonitor,
        late_labels: LateLabels,
        judges: Judges,
        queue: ReviewQueue,
        report: Callable[[], ModelReport | None],
    ) -> None:
        self._monitor, self._judges, self._queue = monitor, judges, queue
        self._late_labels, self._report = late_labels, report

    def collect(self) -> Iterator[Metric]:
        verdicts = CounterMetricFamily("onstream_verdicts", "Predictions.", labels=["verdict"])
        for verdict in Verdict:
            verdicts.add_metric([verdict], self._judges.verdicts[verdict])
        yield verdicts
        yield CounterMetricFamily(
            "onstream_abnormal", "Abnormal predictions.", self._judges.abnormal
        )
        if not self._monitor.has_read_bus:
            return
        counts = self._late_labels.counts()
        yield GaugeMetricFamily(
            "onstream_review_waiting", "Predictions in the review queue.", len(self._queue)
        )
        yield CounterMetricFamily(
            "onstream_reviewed", "Labels that the queue asked for, besides audits.", counts.reviewed
        )
        if report := self._report():
            yield from self._of(report)

    def _of(self, report: ModelReport) -> Iterator[Metric]:
        doc = "1 while a camera's recent photos are unlike those that were taught."
        shifted = GaugeMetricFamily("onstream_shifted", doc, labels=["camera"])
        for standing in report.cameras:
            shifted.add_metric([standing.camera], standing.shifted)
        yield shifted
        doc = "Labels from the review queue, roughly, until the accuracy is known."
        yield GaugeMetricFamily("onstream_labels_needed", doc, report.labels_needed)
        for name, (doc, field) in CURRENT.items() if report.accuracy else ():
            yield GaugeMetricFamily(f"onstream_{name}", doc, getattr(report.accuracy, field))
        estimates = report.estimates
        for name, (doc, field) in ESTIMATES.items() if estimates else ():
            family = GaugeMetricFamily(f"onstream_{name}", doc, labels=["source"])
            for estimate in estimates:
                family.add_metric([estimate.source], getattr(estimate, field))
            yield family
