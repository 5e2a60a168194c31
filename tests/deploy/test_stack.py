"""The Compose stack on the demo images, as plain processes and without Grafana."""

import json
import re
import subprocess
import time
from functools import partial
from itertools import product

import pytest

import smoke
import support
from commands import TIMEOUT, status, wait_for
from outlets import Receiver
from stack import Stack

pytestmark = pytest.mark.stack

DEPLOY = support.ROOT / "deploy"


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def stack(tmp_path_factory, receiver):
    # A rate that even a slow machine keeps up with, while it runs the whole stack.
    with Stack(tmp_path_factory, ONSTREAM_RATE="5", ONSTREAM_WEBHOOK=receiver.url) as stack:
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def door(stack):
    """A second classifier. It has a test split and no camera, so its accuracy is always known."""
    stack.api.post("/classifiers", json={"name": "door"}).raise_for_status()
    for split, seeds in ("test", range(15)), ("train", range(15, 25)):
        for seed, colour in product(seeds, ("red", "blue")):
            where, image = {"label": colour, "split": split}, support.png(colour, seed)
            stack.api.post(
                "/classifiers/door/learn", params=where, content=image
            ).raise_for_status()
    return "door"


def test_the_stack_predicts_and_serves_its_page_from_the_built_package(stack):
    assert smoke.passes(smoke.predicts, stack.api_url)
    assert smoke.passes(smoke.has_accuracy, stack.prometheus_url)
    folder = support.ROOT / "api" / "onstream_api"
    for file in (folder / "page").rglob("*.*"):
        assert stack.api.get(str(file.relative_to(folder))).content == file.read_bytes()
    where = [stack.programs / "python", "-c", "import onstream_api; print(onstream_api.__file__)"]
    assert subprocess.check_output(where, cwd="/", env={}, text=True).startswith(
        str(stack.programs.parent)
    )
    listed = subprocess.check_output([stack.programs / "onstream", "reproduce"], text=True)
    assert "sdp-table2" in listed


def test_the_demo_s_camera_is_answered_and_is_a_sensor(stack, receiver):
    def answered():
        return [c["name"] for c in stack.api.get("/cameras").json() if c["label"]]

    assert wait_for(answered) == ["demo"]
    wait_for(lambda: {c["state"] for c in receiver.changes()} - {"unknown", "unavailable"})


def test_another_classifier_learns_in_the_same_services(stack, door):
    ask = partial(stack.api.post, f"/classifiers/{door}/predict", content=support.png("red", 99))
    assert wait_for(lambda: ask().json().get("label")) in {"red", "blue"}


def test_every_panel_has_data_and_every_alert_has_its_metrics(stack, door):
    api = stack.api
    wait_for(lambda: status(api)["model_version"])
    assert stack.stop("learner") == 0  # which writes a checkpoint
    wait_for(lambda: not stack.healthy("learner"))
    stack.start("learner")
    wait_for(lambda: stack.healthy("learner"))
    boards = (json.loads(file.read_text()) for file in DEPLOY.glob("grafana/dashboards/*.json"))
    queries = {t["expr"] for board in boards for p in board["panels"] for t in p["targets"]}
    queries |= set(re.findall(r"onstream_\w+", (DEPLOY / "prometheus" / "alerts.yml").read_text()))
    assert len(queries) > 30
    for seed in range(30):  # enough for an accuracy, whatever it is
        name = api.post("/predict", content=support.png("red", seed)).json()["id"]
        api.post("/feedback", json={"id": name, "label": "red"}).raise_for_status()
    deadline = time.monotonic() + TIMEOUT
    while queries and time.monotonic() < deadline:
        api.post("/predict", content=support.png("red"))
        # A round may take longer than the interval that Grafana would choose.
        for classifier in "default", door:
            queries -= {query for query in queries if stack.has_data(query, "10m", classifier)}
        time.sleep(1)
    assert queries == set()

    groups = stack.prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule.get("lastError") for group in groups for rule in group["rules"]} == {None}
    subprocess.run(["promtool", "check", "metrics"], input=api.get("/metrics").content, check=True)


def test_stopping_and_starting_again_resumes(stack):
    api = stack.api
    wait_for(lambda: status(api)["samples_seen"])
    assert [stack.stop("producer"), stack.stop("learner")] == [130, 0]
    wait_for(lambda: not stack.healthy("learner"))
    before = status(api)
    assert stack.stop("api") == 0
    stack.stop("kafka")
    for name in "api", "learner", "producer", "kafka":
        stack.start(name)
    wait_for(lambda: stack.healthy("api") and stack.healthy("learner"))
    assert status(api)["samples_seen"] >= before["samples_seen"]
    for more in range(0, before["lag"] + 40, 20):  # Each step has its own deadline.
        wait_for(lambda more=more: status(api)["samples_seen"] > before["samples_seen"] + more)
    assert "\nonstream_samples_repeated_total 0.0\n" in api.get("/metrics").text
    name = api.post("/predict", content=support.png("red", 99)).json()["id"]
    wrong = api.get("/feedback").json()["wrong"]
    api.post("/feedback", json={"id": name, "label": "new"}).raise_for_status()
    wait_for(lambda: stack.healthy("join") and api.get("/feedback").json()["wrong"] > wrong)
