"""Keeps an MQTT broker's retained messages equal to the sensors' states.

Nothing is queued. Once the broker has taken one batch, the next has whatever differs by then, and
each new connection begins with everything.
"""

import math
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion

from onstream_api.outlets.mirror import Mirror, Sensors
from onstream_api.outlets.topics import BIRTH, OFFLINE, Messages, Topics
from onstream_api.settings import SensorSettings
from onstream_core.errors import SettingError
from onstream_core.outages import OutageLog

PORTS = {"mqtt": 1883, "mqtts": 8883}
# In seconds:
POLL_EVERY = 0.1
KEEP_ALIVE = 15
RECONNECT_AFTER = 1
COUNT_EVERY = 10
GOODBYE_TAKES = 2


class MqttError(Exception):
    pass


class Mqtt:
    name = "mqtt"

    def __init__(
        self,
        settings: SensorSettings,
        sensors: Callable[[], Sensors | None],
        waiting: Callable[[], int],
        *,
        with_pictures: bool,
    ) -> None:
        self._url = url = urlsplit(str(settings.mqtt))
        self._address = str(url.hostname), url.port or PORTS[url.scheme]
        self._tls = _tls(settings.mqtt_ca_file) if url.scheme == "mqtts" else None
        self._topics, self._with_pictures = Topics(url.path.strip("/") or "onstream"), with_pictures
        self._sensors, self._waiting = sensors, waiting
        self._title = "the MQTT broker at {}:{}".format(*self._address)
        self._outage = OutageLog("The states go there once it is back.", f"{self._title} is back")

    @property
    def is_up(self) -> bool:
        return not self._outage.ongoing

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._session(stop)
            except ssl.SSLCertVerificationError as error:
                cause = f"has a certificate that is not trusted ({error.verify_message})"
                self._fail(f"{cause}: check mqtt_ca_file and the host's name")
            except (OSError, UnicodeError) as error:
                self._fail(f"cannot be reached ({getattr(error, 'strerror', None) or error})")
            except MqttError as error:
                self._fail(str(error))
            stop.wait(RECONNECT_AFTER)

    def _fail(self, cause: str) -> None:
        self._outage.note(MqttError(f"{self._title} {cause}"))

    def _session(self, stop: threading.Event) -> None:
        mirror, unsent = Mirror(self._topics, self._with_pictures), list[MQTTMessageInfo]()
        client, counted_at = self._client(mirror), -math.inf
        client.connect(*self._address, KEEP_ALIVE)
        try:
            while not stop.is_set():
                _exchange(client)
                unsent = [message for message in unsent if not message.is_published()]
                if unsent or not client.is_connected() or not (sensors := self._sensors()):
                    continue
                self._outage.end()
                if (now := time.monotonic()) - counted_at >= COUNT_EVERY:
                    mirror.waiting, counted_at = self._waiting(), now
                unsent = _publish(client, mirror.changes(sensors, now))
            unsent, deadline = _publish(client, mirror.goodbye()), time.monotonic() + GOODBYE_TAKES
            while not unsent[-1].is_published() and time.monotonic() < deadline:
                _exchange(client)
        finally:
            if connection := client.socket():  # Without a DISCONNECT, the broker sends the will.
                connection.close()

    def _client(self, mirror: Mirror) -> Client:
        client, url, topics = Client(CallbackAPIVersion.VERSION2), self._url, mirror.topics

        def on_connect(*given: Any) -> None:
            if (reason := given[3]).is_failure:
                raise MqttError(f"refused the connection ({reason}): check the user and password")
            client.subscribe([(BIRTH, 0), (topics.status, 0)])

        client.on_connect, client.on_message = on_connect, lambda *given: mirror.hear(given[2])
        client.will_set(topics.status, OFFLINE, qos=1, retain=True)
        if url.username:
            client.username_pw_set(unquote(url.username), url.password and unquote(url.password))
        if self._tls:
            client.tls_set_context(self._tls)
        return client


def _publish(client: Client, messages: Messages) -> list[MQTTMessageInfo]:
    sent = [client.publish(topic, value, qos=1, retain=True) for topic, value in messages.items()]
    if any(message.rc > 0 for message in sent):
        raise MqttError("has closed the connection")
    return sent


def _exchange(client: Client) -> None:
    if client.loop(POLL_EVERY):
        raise MqttError("has closed the connection: if that recurs, check mqtt:// against mqtts://")


def _tls(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file and Path(ca_file).expanduser())
    except OSError as error:
        raise SettingError(f"cannot use mqtt_ca_file {ca_file}: {error.strerror}") from None
