"""Metrics of the classifiers, the cameras and the sensors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from onstream_api.sensors.cameras import CameraWatch
from onstream_api.sensors.state import UNAVAILABLE
from onstream_api.sensors.tracker import SensorStatus
from onstream_core.wire.layout import DEFAULT, Layout


def labels_of(classifier: str) -> dict[str, str]:
    """The series of `default` have no such label, so they stay the same when others come."""
    return {} if classifier == DEFAULT else {"classifier": classifier}


@dataclass(frozen=True, eq=False)
class SensorMetrics(Collector):
    layout: Layout
    cameras: CameraWatch
    statuses: Mapping[str, SensorStatus]
    outlets: Mapping[str, bool]  # whether each works
    shows_states: bool

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, doc: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"onstream_{name}", doc, labels=labels)

        info = gauge("classifier_info", "1 for each classifier.")
        for name in DEFAULT, *self.layout.classifiers:
            info.add_sample(info.name, {"name": name} | labels_of(name), 1)
        online = gauge("camera_online", "Whether a camera gives frames.", "camera")
        for name in self.layout.cameras:
            online.add_metric([name], self.cameras.status(name).online)
        available = gauge("sensor_available", "Whether a sensor has a state.", "sensor", "camera")
        states = gauge("sensor_state", "1 for each sensor's state.", "sensor", "state")
        for name, status in self.statuses.items():
            available.add_metric([name, status.sensor.camera], status.state != UNAVAILABLE)
            if self.shows_states:
                states.add_metric([name, status.state], 1)
        outlets = gauge("outlet_up", "Whether MQTT or a webhook takes the states.", "outlet")
        for name, is_up in self.outlets.items():
            outlets.add_metric([name], is_up)
        yield from (each for each in (info, online, available, states, outlets) if each.samples)
