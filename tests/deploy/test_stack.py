"""The Compose stack on the demo images, as plain processes and without Grafana."""

import json
import math
import re
import subprocess
import time
from functools import partial

import httpx2
import pytest

import smoke
import support
from commands import wait_for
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


def test_the_stack_predicts_and_serves_its_page_from_the_built_package(stack):
    assert smoke.passes(smoke.predicts, stack.api)
    assert smoke.passes(smoke.has_accuracy, stack.prometheus)
    with httpx2.Client(base_url=stack.api, trust_env=False) as client:
        folder = support.ROOT / "api" / "onstream_api"
        for file in (folder / "page").rglob("*.*"):
            assert client.get(str(file.relative_to(folder))).content == file.read_bytes()
    where = [stack.programs / "python", "-c", "import onstream_api; print(onstream_api.__file__)"]
    assert subprocess.check_output(where, cwd="/", env={}, text=True).startswith(
        str(stack.programs.parent)
    )
    listed = subprocess.check_output([stack.programs / "onstream", "reproduce"], text=True)
    assert "sdp-table2" in listed


def test_the_demo_s_camera_is_answered_and_is_a_sensor(stack, receiver):
    def answered():
        return [c["name"] for c in smoke.get(f"{stack.api}/cameras") if c["label"]]

    assert wait_for(answered) == ["demo"]
    wait_for(lambda: {c["state"] for c in receiver.changes()} - {"unknown", "unavailable"})


def test_another_classifier_learns_in_the_same_services(stack):
    with httpx2.Client(base_url=stack.api, trust_env=False, timeout=60) as api:
        api.post("/classifiers", json={"name": "door"}).raise_for_status()
        api.post("/classifiers/door/learn?label=open&split=train", content=support.png("red"))
        ask = partial(api.post, "/classifiers/door/predict", content=support.png("red", 1))
        assert wait_for(lambda: ask().json().get("label")) == "open"


def test_every_panel_has_data_and_every_alert_has_its_metrics(stack):
    api, prometheus = (
        httpx2.Client(base_url=url, trust_env=False, timeout=60)
        for url in (stack.api, stack.prometheus)
    )

    def has_data(query):
        query = query.replace("$__rate_interval", "20s").replace("$classifier", "default")
        reply = prometheus.get("/api/v1/query", params={"query": query}).raise_for_status()
        return any(math.isfinite(float(s["value"][1])) for s in reply.json()["data"]["result"])

    wait_for(lambda: api.get("/status").json()["model_version"])
    assert stack.stop("learner") == 0  # which writes a checkpoint
    wait_for(lambda: not stack.healthy("learner"))
    stack.start("learner")
    wait_for(lambda: stack.healthy("learner"))
    boards = (json.loads(file.read_text()) for file in DEPLOY.glob("grafana/dashboards/*.json"))
    queries = {t["expr"] for board in boards for p in board["panels"] for t in p["targets"]}
    queries |= set(re.findall(r"onstream_\w+", (DEPLOY / "prometheus" / "alerts.yml").read_text()))
    assert len(queries) > 30
    deadline = time.monotonic() + 120
    while queries and time.monotonic() < deadline:
        name = api.post("/predict", content=support.png("red")).json()["id"]
        api.post("/feedback", json={"id": name, "label": "red"}).raise_for_status()
        for _ in range(10):
            api.post("/predict", content=support.png("red"))
        for audit in api.get("/review", params={"reason": "audit"}).json():
            api.post("/feedback", json={"id": audit["id"], "label": "red"}).raise_for_status()
        queries = {query for query in queries if not has_data(query)}
        time.sleep(1)
    assert queries == set()

    groups = prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule.get("lastError") for group in groups for rule in group["rules"]} == {None}
    subprocess.run(["promtool", "check", "metrics"], input=api.get("/metrics").content, check=True)


def test_stopping_and_starting_again_resumes(stack):
    def status():
        return smoke.get(f"{stack.api}/status")

    wait_for(lambda: status()["samples_seen"])
    assert [stack.stop("producer"), stack.stop("learner")] == [130, 0]
    wait_for(lambda: not stack.healthy("learner"))
    before = status()
    assert stack.stop("api") == 0
    stack.stop("kafka")
    for name in "api", "learner", "producer", "kafka":
        stack.start(name)
    wait_for(lambda: stack.healthy("api") and stack.healthy("learner"))
    assert status()["samples_seen"] >= before["samples_seen"]
    wait_for(lambda: status()["samples_seen"] > before["samples_seen"] + before["lag"] + 20)
    metrics = httpx2.get(f"{stack.api}/metrics", trust_env=False).text
    assert "\nonstream_samples_repeated_total 0.0\n" in metrics
    answer = httpx2.post(f"{stack.api}/predict", content=support.png("red", 1), trust_env=False)
    name = answer.json()["id"]
    wrong = smoke.get(f"{stack.api}/feedback")["wrong"]
    label = {"id": name, "label": "new"}
    httpx2.post(f"{stack.api}/feedback", json=label, trust_env=False).raise_for_status()
    wait_for(lambda: stack.healthy("join") and smoke.get(f"{stack.api}/feedback")["wrong"] > wrong)
