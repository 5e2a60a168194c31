"""Browsing and correcting the library over HTTP, beside a real learner."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import support
from api_client import Api
from commands import wait_for
from libraries import both_databases, image_files, labels
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Split
from support import END, png, record, records

QUICK = {"method": "er", "updates_per_sample": 0.05, "memory": 8}
WAIT = {"wait": "true"}


@pytest.fixture
def live(bus, storage, place, library):
    """An API that polls the bus, and a learner whose memory has lost most of its 30 samples."""
    api, stop = Api(bus, storage, **place), threading.Event()
    bus.publish(Topic.SAMPLES, records(30, split=Split.TRAIN))

    def poll():
        while not stop.wait(0.01):
            api.poll()

    with support.running_learner(place | QUICK), ThreadPoolExecutor() as pool:
        polling = pool.submit(poll)
        try:
            wait_for(lambda: api.context.monitor.learner_alive)
            assert teach(api, "last", "red").status_code == 200
            yield api
        finally:
            stop.set()
            polling.result()


def teach(api, name, label, seed=500, **params):
    params |= {"id": name, "label": label} | WAIT
    return api.post("/learn", params=params, content=png("red", seed))


def sizes(api):
    return {entry["name"]: entry["samples_seen"] for entry in api.get("/classes").json()}


def test_waiting_tells_what_became_of_a_write(live):
    def outcome(reply):
        return reply.status_code, reply.json().get("outcome")

    assert outcome(teach(live, "a", "red", 1000, split="train")) == (200, "learned")
    assert live.get("/samples/a").json()["label"] == "red"
    assert outcome(teach(live, "a", "red", 1000)) == (200, "repeated")
    assert outcome(teach(live, "b", "red", 1001, split="test")) == (200, "held_out")
    assert outcome(teach(live, "a", "blue", 1002)) == outcome(teach(live, "c", "blue", 1000))
    assert "already taught as 'red'" in teach(live, "a", "blue", 1000).json()["detail"]
    assert outcome(teach(live, "d", " ")) == (422, None)
    assert outcome(live.put("/samples/nope", params=WAIT, json={"label": "x"})) == (404, None)
    assert outcome(live.post("/classes/retire", params=WAIT, json={"label": "x"})) == (404, None)
    assert outcome(live.delete("/samples/nope", params=WAIT)) == (404, None)
    assert outcome(live.delete("/samples/a", params=WAIT)) == (200, "corrected")
    assert outcome(teach(live, "a", "red", 1000)) == (409, None)
    assert outcome(live.put("/samples/a", params=WAIT, json={"label": "x"})) == (404, None)
    assert outcome(live.delete("/samples/b?undo=true&wait=true")) == (200, "corrected")
    assert outcome(teach(live, "b", "blue", 1001, split="train")) == (200, "learned")


def test_a_test_split_is_reported_on_without_its_copies(live):
    teach(live, "trained first", "red", 1000, split="train")
    assert "'late' is a copy" in teach(live, "late", "red", 1000, split="test").json()["detail"]
    teach(live, "early", "red", 1001, split="test")
    assert "'early' is a copy" in teach(live, "t", "red", 1001, split="train").json()["detail"]
    teach(live, "another class", "blue", 1000, split="train")
    for seed in range(1002, 1022):
        teach(live, f"new {seed}", "red", seed, split="test")

    def estimate():
        return live.get("/status").json()["estimate"] or {}

    wait_for(lambda: estimate().get("count") == 20)
    assert live.get("/report").json()["copies"] == 2
    assert estimate()["source"] == "test set"
    assert live.get("/report").json()["accuracy"] == estimate()


def test_without_a_learner_a_write_is_said_to_be_queued(api):
    reply = teach(api, "a", "red")
    assert (reply.status_code, reply.json()["outcome"]) == (202, "queued")
    assert "no learner is running" in reply.json()["detail"]


@both_databases
def test_old_samples_are_relabelled_and_a_merge_is_undone(live, library, place):
    classes = sizes(live)
    for n in 0, 3, 6, 9, 12, 15:  # More than its memory holds of one class.
        live.put(f"/samples/red-{n}", params=WAIT, json={"label": "pink"}).raise_for_status()
    assert sizes(live) == classes | {"red": classes["red"] - 6, "pink": 6}
    assert [past["label"] for past in live.get("/samples/red-0").json()["past_labels"]] == ["red"]

    before, classes = labels(library), sizes(live)
    for label, into in ("green", "blue"), ("blue", "red"):
        live.post("/classes/merge", params=WAIT, json={"label": label, "into": into})
    reply = live.put("/samples/green-1", params=WAIT, json={"label": "green"}).json()
    assert (reply["label"], "unmerge" in reply["detail"]) == ("red", True)
    assert (
        live.post("/classes/unmerge", params=WAIT, json={"label": "blue"}).json()["samples"] == 20
    )
    assert (sizes(live)["blue"], labels(library)["green-1"]) == (20, "blue")
    live.post("/classes/unmerge", params=WAIT, json={"label": "green"}).raise_for_status()
    assert (labels(library), sizes(live)) == (before, classes)
    assert live.post("/classes/unmerge", json={"label": "green"}).status_code == 404

    files = len(image_files(place))
    live.delete("/samples/green-1", params=WAIT).raise_for_status()
    assert (live.get("/images/green-1").status_code, len(image_files(place))) == (404, files - 1)


@both_databases
def test_the_library_is_browsed_by_label_and_split(learn, library, bus, storage, place):
    odd = record("red", 50, Split.TEST, "<b>&")
    repeated = record("red", 0, label="never learned")
    learn([*records(7, split=Split.TRAIN), odd, repeated, END], **QUICK)
    api = Api(bus, storage, **place)

    def ids(**params):
        return [sample["id"] for sample in api.get("/samples", params=params).json()]

    assert ids(label="red") == ["red-6", "red-3", "red-0"]
    assert ids(limit=2, after="red-6") == ["blue-5", "green-4"]
    assert ids(split="test") == ids(label="<b>&") == ["red-50"]
    assert {sample["label"] for sample in api.get("/samples").json()} == {*support.COLOURS}
    image = api.get("/images/red-3")
    assert (image.content, image.headers["content-type"]) == (png("red", 3), "image/png")
    assert api.get("/samples/nope").status_code == 404
    api.poll()
    assert api.metrics()["onstream_library_samples",] == 8

    hiding = Api(bus, storage, **place, shown_samples=0)
    assert hiding.get("/samples?limit=1").json()[0]["image"] is None
    assert hiding.get("/images/red-3").status_code == 404
    guarded = Api(bus, storage, **place, token="secret")
    for path in "/samples?limit=1", "/samples/red-3", "/images/red-3":
        assert guarded.get(path).status_code == 401


def test_the_first_writer_creates_the_library(api):
    assert api.get("/samples/a").status_code == 503
    assert api.post("/learn?label=red&id=a", content=png("red")).status_code == 202
    assert api.get("/samples/a").json()["label"] == "red"


def test_an_api_without_a_library_serves_everything_else(bus, storage, model):
    api = Api(bus, storage, library="off")
    api.announce(1, model)
    assert api.post("/predict", content=png("blue")).json()["label"] == "blue"
    assert api.post("/learn?label=red&id=a", content=png("red")).status_code == 202
    assert api.put("/samples/a", json={"label": "pink"}).status_code == 202
    assert api.get("/samples").json() == []
    reply = api.get("/samples/a")
    assert (reply.status_code, "library" in reply.json()["detail"]) == (503, True)


@both_databases
def test_a_suspect_is_listed_until_it_is_confirmed_or_relabelled(live, library):
    def suspects(**query):
        listed = live.get("/samples", params={"suspect": True} | query).raise_for_status().json()
        return {sample["id"]: sample["suggested"] for sample in listed if len(sample["id"]) == 1}

    for seed, name in enumerate("ab", 2000):
        teach(live, name, "blue", seed, split="test")
    for seed in range(3000, 3012):
        teach(live, f"red {seed}", "red", seed, split="test")
    teach(live, "newest", "red", 4000, split="train")
    wait_for(lambda: live.get("/readyz").is_success and suspects() == {"a": "red", "b": "red"})
    assert suspects(split="train") == suspects(label="green") == {}
    assert live.post("/samples/a/confirm", params=WAIT).json()["outcome"] == "corrected"
    assert (live.get("/samples/a").json()["confirmed"], [*suspects()]) == (True, ["b"])
    live.put("/samples/b", params=WAIT, json={"label": "red"})
    assert suspects() == {}
    live.put("/samples/a", params=WAIT, json={"label": "green"})
    assert not library.get("a").confirmed
    assert live.post("/samples/nope/confirm").status_code == 404
