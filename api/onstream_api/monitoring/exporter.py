"""Renders the collectors of one or more classifiers in Prometheus's text format."""

import logging
from collections.abc import Iterable, Iterator

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)


class Families(dict[str, Metric], Collector):
    def collect(self) -> Iterator[Metric]:
        yield from self.values()


class Exporter:
    """A collector that fails loses only its own metrics."""

    def __init__(self) -> None:
        self._logged: set[type[Collector]] = set()

    def render(self, collectors: Iterable[tuple[Collector, dict[str, str]]]) -> bytes:
        """Each collector comes with the labels to add to all of its series."""
        merged = Families()
        for collector, labels in collectors:
            for family in self._collect(collector):
                new = Metric(family.name, family.documentation, family.type)
                samples = (each._replace(labels=each.labels | labels) for each in family.samples)
                merged.setdefault(family.name, new).samples.extend(samples)
        return generate_latest(merged)

    def _collect(self, collector: Collector) -> Iterable[Metric]:
        try:
            families = Families({family.name: family for family in collector.collect()})
            generate_latest(families)  # A value from the bus may be no number.
        except Exception as error:
            if (kind := type(collector)) not in self._logged:
                self._logged.add(kind)
                log.warning("/metrics leaves out %s: %r", kind.__name__, error)
            return ()
        return families.values()
