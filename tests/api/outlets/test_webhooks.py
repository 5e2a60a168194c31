import base64
import hmac
from contextlib import contextmanager

import pytest

from commands import TIMEOUT, wait_for
from home import Home
from onstream_api import tokens
from onstream_api.outlets import webhooks
from onstream_api.sensors.tracker import SensorStatus
from onstream_api.settings import ApiConfig, SensorSettings
from onstream_core.background import in_background
from onstream_core.errors import SettingError
from onstream_core.wire.layout import Sensor
from outlets import Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_RETRY", 0.01)
    with Receiver() as receiver:
        yield receiver


@contextmanager
def sending(url):
    """Yields a function that changes a sensor's state."""
    hook, times = webhooks.Webhook("webhook 1", url, b"key"), iter(range(10_000))
    with in_background(hook=hook.run):
        yield lambda name, state: hook.add(
            name, SensorStatus(Sensor("c"), 0, state, next(times)), None
        )


def taken(receiver):
    return [change["sensor"] + change["state"] for change in receiver.changes()]


def test_changes_are_tried_again_in_order_under_the_same_id(receiver, caplog):
    receiver.status = 500
    with sending(f"{receiver.url}?token=hunter2") as change:
        change("a", "1"), change("b", "1"), change("a", "2")
        wait_for(lambda: len(receiver.tried) > 2)
        receiver.status = 204
        wait_for(lambda: taken(receiver) == ["a1", "b1", "a2"])
    assert len({headers["webhook-id"] for headers, _ in receiver.tried}) == 3
    down, back = caplog.messages
    assert ("answered 500" in down, "works again" in back) == (True, True)
    assert "hunter2" not in caplog.text


def test_a_receiver_that_hangs_holds_nothing_up_and_misses_no_current_state(receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "MAX_WAITING", 4)
    receiver.status = None
    with sending(receiver.url) as change:
        change("quiet", "1")
        wait_for(lambda: receiver.tried)
        change("calm", "1")
        for n in range(1000):
            change("busy", str(n))
        receiver.status = 204
        wait_for(lambda: "busy999" in taken(receiver))
    assert taken(receiver) == ["quiet1", "calm1", "busy998", "busy999"]


@pytest.mark.slow
def test_a_state_is_signed_with_a_secret_that_the_state_folder_keeps(
    place, storage, camera, receiver, monkeypatch, long_deadlines
):
    monkeypatch.setattr(webhooks, "GOODBYE_TAKES", TIMEOUT)
    with Home(place | {"camera": f"yard={camera.url}/stream", "webhook": receiver.url}) as home:
        home.tap("yard", "closed")
        wait_for(lambda: taken(receiver) == ["yardunknown", "yardclosed"])
        since = home.sensor("yard")["since"]
    assert taken(receiver)[2:] == ["yardunavailable"]
    headers, body = receiver.taken[1]
    key = base64.b64decode((storage.state_folder / "webhook-secret").read_text()[len("whsec_") :])
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}"
    )
    assert receiver.changes()[1].items() >= {"previous": "unknown", "since": since}.items()


@pytest.mark.parametrize(("secret", "key"), [("plain", b"plain"), ("whsec_a2V5", b"key")])
def test_a_secret_can_be_given(place, secret, key):
    assert tokens.webhook_key(ApiConfig.of(place | {"webhook_secret": secret})) == key


@pytest.mark.parametrize(
    "given",
    [
        {"webhook": "host/hunter2"},
        {"webhook": "http://me:hunter2/x@host"},
        {"mqtt": "http://me:hunter2@host"},
        {"mqtt": "mqtt://me:hunter2#1@host"},
        {"mqtt": "mqtt://me:hunter2@host/a+b"},
    ],
)
def test_a_wrong_url_is_refused_and_not_shown(given):
    with pytest.raises(SettingError, match="USER:PASSWORD@HOST") as raised:
        SensorSettings(**given)
    assert "hunter2" not in str(raised.value)
