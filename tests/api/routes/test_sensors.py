"""What the routes of sensors accept. `sensors/test_sensors.py` follows them from end to end."""

import pytest

from api_client import Api
from home import LEFT, route
from onstream_api.sensors.cameras import CameraWatch
from onstream_core.actions import arranging


def names(api):
    return [each["name"] for each in api.get("/sensors").json()]


@pytest.mark.parametrize(
    "region", [LEFT, dict(zip(["x", "y", "width", "height"], LEFT, strict=True))]
)
def test_a_drawn_sensor_replaces_the_camera_s_own_while_that_has_no_model(api, region):
    assert names(api.with_camera()) == ["yard"]
    name = "<b>Tür #+%?"
    reply = api.put(route("sensors", name), json={"camera": "yard", "region": region}).json()
    assert (reply["region"], reply["hold_seconds"], reply["state"]) == (LEFT, 2, "unknown")
    assert names(api) == [name]
    assert api.delete(route("sensors", name)).is_success
    assert (names(api), api.delete(route("sensors", name)).status_code) == ([], 404)


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"camera": "porch"}, 404, "choose from 'yard'"),
        ({"classifier": "door"}, 404, "choose from 'default'"),
        ({"region": [0, 0, 640, 480]}, 400, "as shares"),
        ({"region": [0.6, 0, 0.5, 1]}, 400, "inside the picture"),
        ({"region": [0, 0, 0, 1]}, 400, "at least"),
        ({"region": [0, 0, 1]}, 400, "x, y, width, height"),
        ({"region": {"left": 0}}, 400, "x, y, width, height"),
        ({"hold_seconds": -1}, 400, "hold_seconds"),
        ({"hold_seconds": "long"}, 400, "hold_seconds"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(api, monkeypatch, fields, status, cause):
    monkeypatch.setattr(CameraWatch, "is_new", False)
    reply = api.with_camera().put("/sensors/door", json={"camera": "yard"} | fields)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    assert names(api) == ["yard"]


def test_the_sensors_have_a_cap(api, monkeypatch):
    monkeypatch.setattr(arranging, "MAX_SENSORS", 2)
    api.with_camera()
    codes = [api.put(f"/sensors/{name}", json={"camera": "yard"}).status_code for name in "abcb"]
    assert codes == [200, 200, 409, 200]


def test_states_need_the_token_even_in_the_metrics(bus, storage):
    api = Api(bus, storage, token="secret").with_camera()
    for path in "/sensors", "/sensors/yard", "/sensors/yard/episodes", "/cameras/yard/picture":
        assert api.get(path).status_code == 401
    assert not [series for series in api.metrics() if series[0] == "onstream_sensor_state"]
    api.headers["Authorization"] = "Bearer secret"
    assert api.metrics()["onstream_sensor_state", "yard", "unknown"] == 1
