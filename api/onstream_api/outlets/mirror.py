"""Works out the MQTT messages that a broker has yet to get. It has no clock and no I/O."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from paho.mqtt.client import MQTTMessage

from onstream_api.outlets.topics import BIRTH, OFFLINE, ONLINE, Messages, Topics
from onstream_api.sensors.state import UNAVAILABLE, state_of
from onstream_api.sensors.tracker import SensorStatus

# In seconds:
DISCOVERY_TAKES = 0.5  # Home Assistant drops a state that is not yet among an entity's options.
REPEAT_AFTER = 10  # for such a state, in case it was slower than that


class Sensors(NamedTuple):
    statuses: Mapping[str, SensorStatus]
    former: Collection[str]


class Mirror:
    """Knows what one connection has published. It never touches another deployment's sensors."""

    def __init__(self, topics: Topics, with_pictures: bool) -> None:
        self.topics, self.waiting, self._with_pictures = topics, 0, with_pictures
        self._sent: Messages = {}
        self._shown: dict[str, str] = {}  # each sensor's state, as it was last sent
        self._discovered_at: dict[str, float] = {}  # by sensor
        self._repeat_at: dict[str, float] = {}  # by topic

    def hear(self, message: MQTTMessage) -> None:
        """An `offline` is the will of another replica, or of an earlier connection."""
        asks_for_all = (BIRTH, ONLINE), (self.topics.status, OFFLINE)
        if (message.topic, message.payload) in asks_for_all and not message.retain:
            self._sent = {}

    def changes(self, sensors: Sensors, now: float) -> Messages:
        topics, statuses, wanted = self.topics, sensors.statuses, Messages()
        for topic in [topic for topic, at in self._repeat_at.items() if at <= now]:
            del self._repeat_at[topic]
            self._sent.pop(topic, None)
        for gone in {*sensors.former} - statuses.keys():
            wanted |= topics.removal(gone)
            self._discovered_at.pop(gone, None)
            self._shown.pop(gone, None)
        for name, status in statuses.items():
            wanted |= self._of_sensor(name, status, now)
        wanted |= topics.discovery_of_waiting() | {topics.waiting: b"%d" % self.waiting}
        wanted[topics.status] = ONLINE  # last, so that no old state shows as available
        due = {topic: value for topic, value in wanted.items() if self._sent.get(topic) != value}
        self._sent |= due
        return due

    def goodbye(self) -> Messages:
        states = dict.fromkeys(map(self.topics.of, self._shown), UNAVAILABLE.encode())
        return states | {self.topics.status: OFFLINE}

    def _of_sensor(self, name: str, status: SensorStatus, now: float) -> Messages:
        values = self.topics.values(name, status, with_picture=self._with_pictures)
        if status.is_starting:  # Its classes are not known yet.
            return values
        # The state that was last sent may be of a class that has gone since.
        states = *map(state_of, status.classes), status.state, self._shown.get(name, status.state)
        discovery = self.topics.discovery(name, frozenset(states))
        if any((self._sent.get(topic) or value) != value for topic, value in discovery.items()):
            self._discovered_at[name] = now
        state = self.topics.of(name)
        is_early = now - self._discovered_at.get(name, -math.inf) < DISCOVERY_TAKES
        if is_early and self._sent.get(state) != values[state]:
            self._repeat_at[state] = now + REPEAT_AFTER
            return discovery
        self._shown[name] = status.state
        return discovery | values
