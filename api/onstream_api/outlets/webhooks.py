"""Posts each change of a state to one URL: in order, and signed as Standard Webhooks specifies."""

import base64
import hmac
import logging
import ssl
import threading
import time
import uuid
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx2
from msgspec import json

from onstream_api.sensors.tracker import SensorStatus
from onstream_core.outages import OutageLog

MAX_WAITING = 1000  # changes
# In seconds:
TIMEOUT = 10
FIRST_RETRY, LAST_RETRY = 0.5, 30
POLL_EVERY = 0.05
GOODBYE_TAKES = 2


class Change(NamedTuple):
    sensor: str
    id: str
    body: bytes


class Webhook:
    """A change is tried until it is taken, or the API stops. A full queue drops an outdated one."""

    def __init__(self, name: str, url: str, key: bytes) -> None:
        self.name, self._url, self._key = name, url, key
        self._waiting: list[Change] = []
        self._lock, self._title = threading.Lock(), f"{name} at {urlsplit(url).hostname}"
        self._outage = OutageLog("Changes wait, and are sent again.", f"{self._title} works again")
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # It logs each URL.

    @property
    def is_up(self) -> bool:
        return not self._outage.ongoing

    def add(self, sensor: str, status: SensorStatus, previous: str | None) -> None:
        fields = {
            "sensor": sensor,
            "state": status.state,
            "previous": previous,
            "since": status.since,
            "verdict": status.verdict,
            "camera": status.sensor.camera,
            "classifier": status.sensor.classifier,
        }
        with self._lock:
            self._waiting.append(Change(sensor, uuid.uuid4().hex, json.encode(fields)))
            if len(self._waiting) > MAX_WAITING:
                counts = Counter(change.sensor for change in self._waiting)
                outdated = (n for n, each in enumerate(self._waiting) if counts[each.sensor] > 1)
                del self._waiting[next(outdated, 0)]

    def run(self, stop: threading.Event) -> None:
        with httpx2.Client(timeout=TIMEOUT, verify=ssl.create_default_context()) as client:
            pause = retry = 0.0
            while not stop.wait(pause):
                if not (first := self._waiting[:1]):
                    pause = POLL_EVERY
                elif cause := self._post(client, change := first[0]):
                    self._outage.note(Exception(f"{self._title} {cause}"))
                    pause = retry = min(2 * retry or FIRST_RETRY, LAST_RETRY)
                else:
                    self._outage.end()
                    pause = retry = 0
                    with self._lock:
                        self._waiting = [each for each in self._waiting if each is not change]
            client.timeout, deadline = (
                httpx2.Timeout(GOODBYE_TAKES),
                time.monotonic() + GOODBYE_TAKES,
            )
            for change in self._waiting:
                if time.monotonic() > deadline or self._post(client, change):
                    break

    def _post(self, client: httpx2.Client, change: Change) -> str | None:
        """Returns what went wrong. The reply's body is never read."""
        now = str(int(time.time()))
        mac = hmac.digest(self._key, f"{change.id}.{now}.".encode() + change.body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": change.id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(mac).decode()}",
        }
        try:
            with client.stream("POST", self._url, content=change.body, headers=headers) as reply:
                return None if reply.is_success else f"answered {reply.status_code}"
        except httpx2.ConnectError as error:
            return f"cannot be reached ({error})"
        except Exception as error:  # Its message may quote the URL.
            return f"cannot be reached ({type(error).__name__})"
