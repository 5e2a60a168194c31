"""MQTT, with Debian's Mosquitto and the real Home Assistant."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest

from commands import TIMEOUT, options, wait_for
from home import LEFT, SETTINGS, Home
from onstream_api.outlets import mirror, mqtt
from onstream_api.outlets.mirror import Sensors
from onstream_api.sensors.tracker import SensorStatus
from onstream_api.settings import SensorSettings
from onstream_core.background import in_background
from onstream_core.wire.layout import Sensor
from outlets import HomeAssistant

pytestmark = pytest.mark.mqtt

DOOR = "onstream/sensors/door/state"


def status(state, classes=("open", "closed"), **fields):
    return SensorStatus(Sensor("yard"), 0, state, 0, classes=classes, **fields)


@pytest.fixture(autouse=True)
def quick_reconnection(monkeypatch):
    monkeypatch.setattr(mqtt, "RECONNECT_AFTER", 0.05)


@contextmanager
def publishing(statuses, url, former=(), **values):
    settings = SensorSettings(mqtt=url, **values)
    outlet = mqtt.Mqtt(
        settings, lambda: Sensors({**statuses}, former), lambda: 7, with_pictures=True
    )
    with in_background(mqtt=outlet.run):
        yield outlet


def shows(broker, topic, payload):
    wait_for(lambda: broker.payloads(topic)[-1:] == [payload])


def states_before_their_discovery(broker):
    """Home Assistant drops a state that is not among its entity's options."""
    known, early = {}, []
    for topic, payload in broker.heard:
        if topic.endswith("/config") and "options" in (config := json.loads(payload or "{}")):
            known[config["state_topic"]] = {*config["options"], "unknown", "unavailable", ""}
        elif topic in known and payload.decode() not in known[topic]:
            early.append(payload)
    assert known
    return early


def test_states_are_retained_sent_once_and_withdrawn_at_the_end(mosquitto):
    statuses = {"door": status("open", verdict="sure", picture=b"jpeg")}
    with publishing(statuses, mosquitto.url):
        shows(mosquitto, "onstream/status", b"online")
        assert (
            mosquitto.retained().items()
            >= {
                DOOR: b"open",
                "onstream/sensors/door/verdict": b"sure",
                "onstream/sensors/door/picture": b"jpeg",
                "onstream/waiting": b"7",
            }.items()
        )
        heard, statuses["door"] = len(mosquitto.heard), statuses["door"]._replace(state="closed")
        shows(mosquitto, DOOR, b"closed")
        time.sleep(0.3)
        assert len(mosquitto.heard) == heard + 1
    shows(mosquitto, "onstream/status", b"offline")
    assert mosquitto.retained()[DOOR] == b"unavailable"


def test_a_new_class_is_discovered_before_its_first_state(mosquitto, monkeypatch):
    monkeypatch.setattr(mirror, "DISCOVERY_TAKES", TIMEOUT)
    with publishing(statuses := {"door": status("open")}, mosquitto.url):
        shows(mosquitto, "onstream/status", b"online")
        statuses["door"] = status("ajar", ("open", "closed", "ajar"))
        config, *_ = wait_for(lambda: [sent for _, sent in mosquitto.heard if b"ajar" in sent])
        assert json.loads(config)["options"] == ["ajar", "closed", "open"]
        time.sleep(0.3)
        assert mosquitto.payloads(DOOR) == [b"open"]
        monkeypatch.setattr(mirror, "DISCOVERY_TAKES", 0)
        shows(mosquitto, DOOR, b"ajar")


def test_a_broker_that_was_away_gets_the_current_state(mosquitto, caplog):
    with publishing(statuses := {"door": status("open")}, mosquitto.url) as outlet:
        shows(mosquitto, DOOR, b"open")
        mosquitto.process.end()
        wait_for(lambda: not outlet.is_up)
        statuses["door"] = status("closed")
        mosquitto.restart()
        wait_for(lambda: mosquitto.retained().get(DOOR) == b"closed")
    assert caplog.messages[-1].endswith("is back")


def test_a_broker_that_hangs_gets_no_backlog(mosquitto):
    with publishing(statuses := {"door": status("open")}, mosquitto.url):
        shows(mosquitto, "onstream/status", b"online")
        mosquitto.process.suspend()
        for state in ["closed", "open"] * 5 + ["unknown"]:
            statuses["door"] = status(state)
            time.sleep(0.1)
        mosquitto.process.resume()
        shows(mosquitto, DOOR, b"unknown")
        assert len(mosquitto.payloads(DOOR)) <= 3


def test_a_sensor_that_was_deleted_meanwhile_leaves_the_broker_and_a_stranger_s_stays(mosquitto):
    with publishing({"door": status("open"), "a#+%/b": status("open")}, mosquitto.url):
        shows(mosquitto, "onstream/sensors/a%23%2B%25%2Fb/state", b"open")
    with publishing({}, mosquitto.url, former=["a#+%/b"]):
        shows(mosquitto, "onstream/sensors/a%23%2B%25%2Fb/state", b"")
        others = [topic for topic in mosquitto.retained() if "door" not in topic]
    assert (len(others), DOOR in mosquitto.retained()) == (3, True)  # status, count and its config


def test_a_second_deployment_has_topics_of_its_own(mosquitto):
    with publishing({"door": status("open")}, f"{mosquitto.url}/garage"):
        shows(mosquitto, "garage/sensors/door/state", b"open")
    assert not [topic for topic in mosquitto.retained() if "onstream" in topic]


@pytest.mark.parametrize(
    ("password", "is_trusted", "cause"),
    [
        ("hunter2%2F%40", True, None),
        ("hunter3", True, "password"),
        ("hunter2%2F%40", False, "trusted"),
    ],
)
def test_tls_and_a_login(mosquitto, caplog, password, is_trusted, cause):
    url = f"mqtts://onstream:{password}@127.0.0.1:{mosquitto.tls_port}"
    ca_file = str(mosquitto.ca_file) if is_trusted else None
    with publishing({"door": status("open")}, url, mqtt_ca_file=ca_file):
        wait_for(lambda: cause in caplog.text if cause else mosquitto.payloads(DOOR))
    assert bool(mosquitto.payloads(DOOR)) == (cause is None)
    assert "hunter" not in caplog.text


@pytest.mark.processes
def test_home_assistant_follows_a_sensor_through_restarts_of_each_side(
    mosquitto, camera, place, start, tmp_path
):
    values = SETTINGS | place | {"camera": f"yard={camera.url}/stream", "mqtt": mosquitto.url}
    with ExitStack() as cleanup, Home(place, services=[]) as home:
        cleanup.callback(lambda: assistant.end())
        assistant, camera.colour = HomeAssistant(tmp_path, mosquitto), "red red"

        def start_up():
            home.base_url = (command := start("up", *options(values))).client().base_url
            return command

        def becomes(state):
            wait_for(lambda: assistant.state("sensor.back_door") == state)

        up, name = start_up(), "Back door #+"
        wait_for(lambda: home.get("/sensors").json())  # The camera has made itself known.
        home.add_classifier("doors")
        home.draw(name, LEFT, classifier="doors")
        becomes("unknown")
        home.tap(name, "closed")
        becomes("closed")
        home.show(camera, "blue red", name)
        home.tap(name, "open")
        becomes("open")
        camera.colour = "red red"
        becomes("closed")
        home.show(camera, "green red", name)
        home.tap(name, "{{ 1 }} ajar")
        becomes("{{ 1 }} ajar")
        home.write("POST", "/classifiers/doors/classes/merge", label="{{ 1 }} ajar", into="None")
        becomes('"None"')
        wait_for(lambda: len(assistant.entities()) == 4)  # The camera's own sensor has gone.
        entities = assistant.entities()
        assert entities["sensor.back_door"]["friendly_name"] == name
        assert entities["sensor.back_door_verdict"]["state"] == "unsure"
        assert entities["image.back_door_picture"]["state"] not in ("unknown", "unavailable")
        assert int(entities["sensor.onstream_photos_waiting"]["state"]) >= 0

        camera.colour = None
        becomes("unavailable")
        camera.colour = "blue red"
        becomes("open")

        up.end()
        becomes("unavailable")
        start_up()
        becomes("open")
        assert "ERROR" not in assistant.output
        assert states_before_their_discovery(mosquitto) == []

        assistant.terminate()
        assistant.wait()
        camera.colour = "red red"
        assistant = HomeAssistant(tmp_path, mosquitto)
        becomes("closed")

        mosquitto.process.end()
        becomes("unavailable")
        mosquitto.restart()
        becomes("closed")

        home.write("DELETE", "/sensors/Back%20door%20%23%2B")
        becomes(None)
