"""Prometheus metrics. Counters start at zero, and a gauge with no value yet is absent."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from onstream_api.monitoring.bus_monitor import BusMonitor
from onstream_api.monitoring.late_labels import LateLabels
from onstream_api.serving.model_cache import ModelCache
from onstream_api.serving.recorder import Recorder
from onstream_core.doubt.accuracy import Accuracy, Source
from onstream_core.wire.messages import ClassReport, Report
from onstream_core.wire.tally import DELAYS

# Each metric's help text, and the field of the learner's report that holds its value.
COUNTERS = {
    "samples": ("Training samples learned.", "samples_seen"),
    "samples_rejected": ("Records rejected as unusable.", "samples_rejected"),
    "samples_repeated": ("Samples ignored for a repeated id.", "samples_repeated"),
    "corrections": ("Samples and classes corrected.", "corrections"),
    "updates": ("Gradient steps.", "updates"),
    "updates_dropped": ("Steps dropped for a loss that is not finite.", "updates_dropped"),
    "checkpoint_failures": ("Checkpoints that could not be written.", "checkpoint_failures"),
}
GAUGES = {
    "accuracy": ("Held-out accuracy on the classes seen so far.", "accuracy"),
    "a_auc": ("Mean accuracy over the stream so far.", "a_auc"),
    "klr": ("Knowledge loss ratio over the latest interval.", "klr"),
    "kgr": ("Knowledge gain ratio over the latest interval.", "kgr"),
    "calibration_error": ("The mean gap between confidence and accuracy.", "calibration_error"),
    "held_out_samples": ("Samples kept for evaluation.", "held_out"),
    "lambda": ("The weight of the label loss against the distillation loss.", "lambda_"),
    "learning_rate": ("The optimiser's learning rate.", "learning_rate"),
    "checkpoint_timestamp_seconds": ("When the last checkpoint was written.", "checkpoint_time"),
}


class ApiMetrics(Collector):
    """The state of this API process, which is known even if the bus was never reached."""

    def __init__(self, monitor: BusMonitor, recorder: Recorder) -> None:
        self._health, self._recorder = monitor.health, recorder

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "onstream_bus_up", "Whether the bus can be read and written.", self._health.alive
        )
        yield CounterMetricFamily(
            "onstream_predictions_dropped",
            "Predictions that could not be recorded.",
            self._recorder.dropped,
        )


class LearningMetrics(Collector):
    """The learner's latest report, and the model being served."""

    def __init__(self, monitor: BusMonitor, models: ModelCache, max_classes: int) -> None:
        self._monitor, self._models, self._max_classes = monitor, models, max_classes

    def collect(self) -> Iterator[Metric]:
        if not self._monitor.has_read_bus:  # Zeros would look like a reset of the counters.
            return
        report = self._monitor.report
        for name, (doc, field) in COUNTERS.items():
            yield CounterMetricFamily(f"onstream_{name}", doc, getattr(report, field))
        yield CounterMetricFamily("onstream_records", "Records read.", sum(report.offsets))
        for name, doc, value in self._gauges(report):
            if value is not None:
                yield GaugeMetricFamily(f"onstream_{name}", doc, value)
        yield from (family for family in self._labelled(report) if family.samples)

    def _gauges(self, report: Report) -> Iterator[tuple[str, str, float | None]]:
        monitor, model = self._monitor, self._models.announcement
        yield from ((name, doc, getattr(report, field)) for name, (doc, field) in GAUGES.items())
        if accuracy := Accuracy.of_share(report.accuracy, report.scored, Source.HELD_OUT):
            yield "accuracy_low", "The low end of `accuracy`'s 95% interval.", accuracy.low
            yield "accuracy_high", "The high end of `accuracy`'s 95% interval.", accuracy.high
            yield "accuracy_samples", "The held-out samples behind `accuracy`.", accuracy.count
        yield "classes", "Classes learned.", len(report.classes)
        yield "lag_records", "Records yet to be learned.", monitor.lag
        used = monitor.retention_used
        yield "retention_used", "The share of the topic's retention that is unread.", used
        yield "learner_up", "Whether the learner is alive.", monitor.learner_alive
        kept, _, pinned = monitor.catalogue
        yield "model_pinned", "Whether a model is pinned.", bool(pinned)
        withheld = bool(kept and kept[-1].withheld)
        yield "model_withheld", "Whether the newest model is withheld.", withheld
        if model:
            yield "model_version", "The version of the model being served.", model.version
            yield "model_samples", "Samples that the served model has learned.", model.samples_seen
            yield "model_timestamp_seconds", "When the served model was published.", model.time

    def _labelled(self, report: Report) -> list[Metric]:
        def gauge(name: str, doc: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"onstream_{name}", doc, labels=labels)

        loss = gauge("loss", "Each term of the loss, as weighted, over recent updates.", "term")
        memory = gauge("memory_samples", "Samples in each tier of memory.", "tier")
        kept = gauge("class_memory_samples", "Samples in memory, by class.", "class", "tier")
        recall = gauge("class_recall", "Held-out recall.", "class")
        seen = CounterMetricFamily("onstream_class_samples", "Samples learned.", labels=["class"])
        for term, value in report.losses.items():
            loss.add_metric([term], value)
        for tier in "short", "long":
            memory.add_metric([tier], sum(_tiers(entry)[tier] for entry in report.classes))
        for entry in report.classes[: self._max_classes]:
            seen.add_metric([entry.name], entry.samples_seen)
            for tier, count in _tiers(entry).items():
                kept.add_metric([entry.name, tier], count)
            if entry.recall is not None:
                recall.add_metric([entry.name], entry.recall)
        return [loss, memory, kept, recall, seen]


def _tiers(entry: ClassReport) -> dict[str, int]:
    return {"short": entry.samples_in_fifo, "long": entry.samples_in_memory - entry.samples_in_fifo}


class FeedbackMetrics(Collector):
    """Late labels, and the join."""

    def __init__(self, monitor: BusMonitor, late_labels: LateLabels) -> None:
        self._monitor, self._late_labels = monitor, late_labels

    def collect(self) -> Iterator[Metric]:
        monitor = self._monitor
        if not monitor.has_read_bus:
            return
        counts = self._late_labels.counts()
        pending = sum(tally.pending for tally in monitor.tallies.values())
        windows = [t.short_window for t in monitor.tallies.values() if t.short_window is not None]
        labels = CounterMetricFamily("onstream_feedback", "Late labels.", labels=["outcome"])
        for outcome, count in counts.outcomes.items():
            labels.add_metric([outcome], count)
        yield labels
        bounds = [*(str(float(seconds)) for seconds in DELAYS), "+Inf"]
        yield HistogramMetricFamily(
            "onstream_label_delay_seconds",
            "Time from a prediction to its label.",
            [*zip(bounds, accumulate(counts.by_delay), strict=True)],
            counts.total_delay,
        )
        for name, doc, value in (
            ("served_accuracy", "Accuracy of the recently labelled predictions.", counts.accuracy),
            ("label_delay_median_seconds", "Median delay of recent labels.", counts.median_delay),
            ("join_pending", "Ids in the join's table.", pending),
            ("join_window_cut_short", "Whether `predictions` is too small.", bool(windows)),
            ("join_window_seconds", "How far it then reaches back.", min(windows, default=None)),
            ("join_up", "Whether every partition has a join worker.", monitor.join_alive),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"onstream_{name}", doc, value)


class LibraryMetrics(Collector):
    """The library, as the learner last reported it. There are none if it is turned off."""

    def __init__(self, monitor: BusMonitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        report = self._monitor.report
        if not (library := report.library):
            return
        yield CounterMetricFamily(
            "onstream_library_lost_records",
            "Records that left the log before the library could store them.",
            library.lost,
        )
        for name, doc, value in (
            ("up", "Whether the learner can write the library.", library.available),
            ("samples", "Samples in the library.", library.samples),
            ("bytes", "The library's size.", library.size),
            ("max_bytes", "The cap on the library's size.", library.max_size),
            ("waiting_samples", "Samples whose images wait for room.", library.waiting),
            ("lag_records", "Records learned, and not yet in the library.", library.lag),
            ("relearning", "Whether the learner is relearning the library.", report.relearning),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"onstream_library_{name}", doc, value)
