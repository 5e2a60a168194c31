"""The MQTT topics of a deployment, and their messages, with those of Home Assistant's discovery."""

import hashlib
import re
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from msgspec import json

from onstream_api.sensors.state import UNAVAILABLE, UNKNOWN
from onstream_api.sensors.tracker import SensorStatus
from onstream_core.doubt.verdicts import Verdict
from onstream_core.wire.layout import MAX_SENSORS

DISCOVERY = "homeassistant"
BIRTH = f"{DISCOVERY}/status"  # Home Assistant says `online` here when it has started.
ONLINE, OFFLINE = b"online", b"offline"
LONGEST_STATE = 255  # characters that Home Assistant takes
NONE = "None"  # which it takes for an unknown state
AS_STATE = f"{{{{ '{NONE}' if value in ('{UNKNOWN}', '{UNAVAILABLE}') else value }}}}"
AS_AVAILABILITY = f"{{{{ 'offline' if value == '{UNAVAILABLE}' else 'online' }}}}"

Messages = dict[str, bytes]  # by topic


class Topics:
    def __init__(self, root: str) -> None:
        self._root, self.status = root, f"{root}/status"
        self.waiting = f"{root}/waiting"
        self.discovery = lru_cache(3 * MAX_SENSORS)(self._discovery)
        self.of = lru_cache(6 * MAX_SENSORS)(self._of)

    def _of(self, sensor: str, leaf: str = "state") -> str:
        """What MQTT would take for a wildcard, or would refuse, is percent-encoded."""
        level = "".join(c if c.isprintable() and c not in "%+#/" else quote(c, "") for c in sensor)
        return f"{self._root}/sensors/{level}/{leaf}"

    def values(self, sensor: str, status: SensorStatus, *, with_picture: bool) -> Messages:
        """The state comes last, so that whoever acts on it finds the others current."""
        picture = status.picture if with_picture else None
        return {
            self.of(sensor, "verdict"): (status.verdict or UNKNOWN).encode(),
            **({self.of(sensor, "picture"): picture} if picture else {}),
            self.of(sensor): payload(status.state).encode(),
        }

    def removal(self, sensor: str) -> Messages:
        """An empty message deletes a retained one, and an entity."""
        leaves = (self.of(sensor, leaf) for leaf in ("verdict", "picture", "state"))
        return dict.fromkeys([*self.discovery(sensor, frozenset()), *leaves], b"")

    def discovery_of_waiting(self) -> Messages:
        hub = self._id("")
        config = {
            "name": "Photos waiting",
            "unique_id": f"{hub}_waiting",
            "state_topic": self.waiting,
            "state_class": "measurement",
            "availability_topic": self.status,
            "icon": "mdi:image-multiple",
            "device": {"identifiers": [hub], "name": self._root, "manufacturer": "onstream"},
        }
        return {f"{DISCOVERY}/sensor/{hub}/waiting/config": json.encode(config)}

    def _discovery(self, sensor: str, known: frozenset[str]) -> Messages:
        """`known` are the states that it may take."""
        node, states = self._id(sensor), known - {UNKNOWN, UNAVAILABLE}
        enum = {"device_class": "enum", "options": sorted({*map(payload, states)})}
        verdicts = {"device_class": "enum", "options": [Verdict.SURE, Verdict.UNSURE]}
        entities: dict[tuple[str, str], dict[str, Any]] = {
            ("sensor", "state"): {"name": None, "icon": "mdi:eye", **(enum if states else {})},
            ("sensor", "verdict"): {"name": "Verdict", "entity_category": "diagnostic", **verdicts},
            ("image", "picture"): {"name": "Picture", "content_type": "image/jpeg"},
        }
        shared = {
            "availability": [
                {"topic": self.status},
                {"topic": self.of(sensor), "value_template": AS_AVAILABILITY},
            ],
            "availability_mode": "all",
            "device": {"identifiers": [node], "name": sensor, "manufacturer": "onstream"},
        }
        messages = {}
        for (kind, leaf), own in entities.items():
            topic = self.of(sensor, leaf)
            source = {"state_topic": topic, "value_template": AS_STATE}
            config = shared | own | ({"image_topic": topic} if kind == "image" else source)
            config["unique_id"] = f"{node}_{leaf}"
            messages[f"{DISCOVERY}/{kind}/{node}/{leaf}/config"] = json.encode(config)
        return messages

    def _id(self, sensor: str) -> str:
        """Discovery takes only letters, digits, - and _, so a hash tells the other names apart."""
        name = f"{self._root}/{sensor}"
        stem = "_".join(re.findall("[a-z0-9]+", name.lower()))
        return f"{stem}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def payload(state: str) -> str:
    return f'"{state}"' if state == NONE else state[:LONGEST_STATE].strip()
