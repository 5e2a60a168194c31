import base64
import json

import pytest

import support
from api_client import BLUE, Api
from onstream_core.wire.records import Sample

BASE64 = base64.b64encode(BLUE).decode()
JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    "body",
    [
        {"content": BLUE},
        {"content": BLUE, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"files": {"any name": ("a.png", BLUE)}, "data": {"note": "hello"}},
        {"json": {"image": BASE64}},
        {"json": {"image": "data:image/png;base64," + base64.encodebytes(BLUE).decode()}},
    ],
    ids=["raw", "curl", "form", "json", "data URL"],
)
def test_each_form_of_upload(api, bus, model, body):
    api.announce(4, model)
    answer = api.post("/predict?id=mine", **body).json()
    expected = model.predict(support.pixels("blue", 999)[None])[0]
    assert answer.pop("top") == [
        {"label": model.classes[n], "probability": pytest.approx(expected[n], rel=1e-4)}
        for n in expected.argsort()[::-1]
    ]
    assert answer == {
        "id": "mine",
        "label": "blue",
        "confidence": pytest.approx(expected.max()),
        "verdict": "unsure",
        "novelty": 0.5,
        "model_version": 4,
        "samples_seen": 90,
    }
    reply = api.post("/learn?label=sky&id=7", **body)
    assert (reply.status_code, reply.json()["id"]) == (202, "7")
    assert support.read_items(bus) == [Sample("7", BLUE, "sky")]


@pytest.mark.parametrize("route", ["/predict", "/learn?label=a"])
@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ({"content": b"hello"}, 400, "not an image"),
        ({}, 400, "not an image"),
        ({"content": BLUE[:99]}, 400, "cut short"),
        ({"content": BLUE, "headers": JSON}, 400, "not JSON"),
        ({"json": {"image": "é"}}, 400, "not valid base64"),
        ({"json": [1]}, 400, "not JSON"),
        ({"files": {"a": ("a", BLUE), "b": ("b", BLUE)}}, 400, "2 files"),
        ({"content": BLUE, "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": b"x", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            400,
            "",
        ),
        ({"content": support.png_claiming(20_000, 10_000)}, 413, "100 megapixels"),
        ({"content": bytes(10_001)}, 413, "0.01 MB"),
        ({"content": [bytes(6000)] * 2}, 413, "0.01 MB"),  # chunked, with no length declared
    ],
)
def test_a_bad_body_gets_a_short_error_that_names_the_cause(
    bus, storage, model, route, body, status, reason
):
    api = Api(bus, storage, max_upload_mb=0.01)
    api.announce(1, model)
    reply = api.post(route, **body)
    assert reply.status_code == status
    assert reason in reply.json()["detail"]
    assert len(reply.content) < 160
    assert not support.read_all(bus)


def test_base64_is_read_in_each_common_spelling(api, bus):
    image = BLUE + bytes(1 - len(BLUE) % 3 + 3)  # a length that needs padding
    standard, wrapped = base64.b64encode(image).decode(), base64.encodebytes(image).decode()
    url_safe = base64.urlsafe_b64encode(image).decode()
    assert standard.endswith("==")
    assert {*"-_"} <= {*url_safe}
    texts = url_safe, url_safe.rstrip("="), standard.rstrip("="), wrapped.replace("\n", "\r\n")
    bodies = [
        *(json.dumps({"image": text}) for text in texts),
        f'{{"image": "{wrapped}"}}',  # as a shell writes "$(base64 a.png)"
        "\N{BYTE ORDER MARK}" + json.dumps({"image": standard}),
    ]
    for n, body in enumerate(bodies):
        api.post(f"/learn?label=a&id={n}", content=body, headers=JSON).raise_for_status()
    assert [record.value for record in support.read_all(bus)] == [image] * len(bodies)


def test_bad_base64_is_called_that(api):
    for text in "photos/cat.jpg", "https://example.com/a", str(BASE64.encode()), BASE64[:41]:
        reply = api.post("/learn?label=a", json={"image": text})
        assert (reply.status_code, "not valid base64" in reply.json()["detail"]) == (400, True)
