"""Frames are answered on a real bus. Each test decides when the API takes a batch."""

import threading
import time

import pytest

import support
from api_client import BLUE, Api
from commands import wait_for
from onstream_api.serving import frames, recorder
from onstream_core.errors import BusError, StateError
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Record, content_id


@pytest.fixture(autouse=True)
def fresh_lag(monkeypatch):
    monkeypatch.setattr(frames, "MEASURE_LAG_EVERY", 0)


def answers(bus):
    return {record.key.decode(): record for record in support.read_all(bus, Topic.PREDICTIONS)}


@support.both_buses
def test_a_frame_gets_the_answer_of_predict_and_waits_for_review(api, bus, assessed):
    api.announce(1, *assessed)
    red, started = support.png("red", 999), time.time()
    api.answer(Frame("a", BLUE, "belt", 1000.5), Frame("", red))
    found, asked = answers(bus), api.post("/predict", content=BLUE).json()
    named, keyless = found["a"], found[content_id(red)]
    assert (named.value, keyless.value, keyless.headers["answer"]) == (BLUE, red, b"red")
    expected = {"answer": asked["label"], "verdict": asked["verdict"], "model_version": "1"}
    expected |= {"camera": "belt", "taken": "1000.5"}
    assert {name: named.headers[name].decode() for name in expected} == expected
    assert float(named.headers["time"]) >= started  # The join's window starts only now.
    assert {item["id"] for item in api.get("/review").json()} == {*found}


@support.both_buses
def test_a_bad_frame_is_rejected_and_the_others_are_answered(api, bus, model):
    api.announce(1, model)
    bad = {
        "not an image": Record(b"hello", b"text"),
        "megapixels": Record(support.png_claiming(20_000, 20_000), b"huge"),
        "the id is not UTF-8": Record(BLUE, b"\xff"),
        "the camera's name holds a line break": Record(BLUE, b"x", {"camera": b"a\nb"}),
    }
    bus.publish(Topic.FRAMES, [*bad.values()])
    api.answer(Frame("good", BLUE))
    reasons = {r.key: r.headers["reason"].decode() for r in support.read_all(bus, Topic.REJECTS)}
    assert [reason for reason, record in bad.items() if reason not in reasons[record.key]] == []
    assert [*answers(bus)] == ["good"]
    counts = api.metrics()
    assert [counts["onstream_frames_total", kind] for kind in ("answered", "rejected")] == [1, 4]


def test_a_backlog_waits_for_a_model_that_is_announced_but_not_loaded(api, bus, storage, model):
    bus.publish(Topic.FRAMES, [Frame(str(n), BLUE).record() for n in range(300)])
    with pytest.raises(StateError):  # The API has yet to read the bus.
        api.context.frames.answer_batch()
    api.announce(1, model)
    (lost := Api(bus, storage.pick({"snapshots": str(storage.state_folder / "no")}))).poll()
    with pytest.raises(StateError, match="cannot be loaded"):
        lost.context.frames.answer_batch()
    assert lost.metrics()["onstream_frames_lag_records",] == 300
    assert [api.context.frames.answer_batch() for _ in range(3)] == [256, 44, 0]
    assert api.metrics()["onstream_frames_lag_records",] == 0
    assert [*answers(bus)] == [*map(str, range(300))]


def test_frames_whose_answers_are_refused_are_answered_later(api, bus, model, monkeypatch, caplog):
    def refuse_three_times(records):
        if len(refusals) < 3:
            refusals.append(records)
            raise BusError("refused")
        publish(records)

    api.announce(1, model)
    bus.publish(Topic.FRAMES, [Frame("a", BLUE).record()])
    publish, refusals, stop = bus.publish_answers, [], threading.Event()
    monkeypatch.setattr(bus, "publish_answers", refuse_three_times)
    monkeypatch.setattr(frames, "REFUSAL_PAUSE", 0)
    (thread := threading.Thread(target=api.context.frames.run, args=(stop,))).start()
    try:
        wait_for(lambda: answers(bus))
    finally:
        stop.set()
        thread.join()
    assert caplog.messages == [
        "refused. Frames are not answered; all else works.",
        "frames are answered again",
    ]


def test_a_large_frame_is_recorded_smaller(api, bus, model):
    api.announce(1, model)
    api.answer(Frame("a", large := support.encode(support.pixels("red", side=600))))
    assert len(answers(bus)["a"].value) < len(large) / 2 > recorder.MAX_FILE_BYTES


def test_without_recording_a_frame_is_answered_but_its_image_is_not_kept(bus, storage, model):
    (api := Api(bus, storage, record_predictions=False)).announce(1, model)
    api.answer(Frame("a", BLUE))
    answer = answers(bus)["a"]
    assert (answer.headers["answer"], answer.value) == (b"blue", b"")
    assert b'"features":""' in answer.headers["details"]
    assert api.get("/review").json() == []


@pytest.mark.parametrize("patience", [600, 0])
def test_frames_wait_for_a_request_but_not_for_ever(api, bus, model, monkeypatch, patience):
    def slow_for_the_request(self, pixels):
        if len(pixels) == 1:
            asked.set()
            released.wait()
        order.append("request" if len(pixels) == 1 else "frames")
        return run(self, pixels)

    api.announce(1, model)
    run, asked, released, order = type(model).run, threading.Event(), threading.Event(), []
    monkeypatch.setattr(type(model), "run", slow_for_the_request)
    monkeypatch.setattr(frames, "MAX_YIELD", patience)
    (request := threading.Thread(target=lambda: api.post("/predict", content=BLUE))).start()
    asked.wait()
    if patience:
        threading.Timer(0.3, released.set).start()
    api.answer(Frame("a", BLUE), Frame("b", BLUE))
    released.set()
    request.join()
    assert order == (["request", "frames"] if patience else ["frames", "request"])
