"""The command line, run as real processes."""

import json
import re
import socket
import subprocess
import sys

import pytest

import onstream
import support
import videos
from commands import options, status, wait_for
from onstream_core.wire.messages import Topic

pytestmark = pytest.mark.processes

TINY = options(support.TINY)


@pytest.mark.slow
@support.both_buses
def test_separate_services_learn_what_run_learns(start, colours, place, tmp_path):
    run = start("run", "--data", colours, "--out=out", *TINY)
    assert start("produce", "--data", colours, *options(place)).finish() == 0
    serve = start("serve", "--port=0", *options(place))
    assert start("learn", "--until-end", *options(place), *TINY).finish() == run.finish() == 0

    direct, by_bus = (
        json.loads((tmp_path / name / "result.json").read_text()) for name in ("out", "state")
    )
    for key in "weights_sha256", "stream_sha256", "curve", "a_auc", "train_flops":
        assert direct[key] == by_bus[key]
    assert (direct["samples_seen"], direct["updates"], direct["a_last"]) == (120, 33, 1)
    assert direct["memory_bytes"] == pytest.approx(40 * 8 * 8 * 3, rel=0.01)

    client, image = serve.client(), support.png("green", 999)
    wait_for(lambda: status(client)["lag"] == 0 and not status(client)["learner_alive"])
    expected = onstream.Learner.load(tmp_path / "out", device="cpu").predict_proba_one(image)
    answer = client.post("/predict", content=image).json()
    assert (answer["label"], answer["confidence"]) == ("green", pytest.approx(expected["green"]))
    serve.terminate()
    assert serve.finish() == 0


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ("run --data no/such", "no/such does not exist"),
        ("up --port 0 --data no/such", "no/such does not exist"),
        ("produce", "add --data"),
        ("demo --port {busy}", "in use: choose another with --port"),
        ("serve --port {busy}", "in use: choose another with --port"),
        ("run --data demo --memroy 5", "--memory"),
        ("run --data demo --memory lots", "memory must be a whole number"),
        ("run --config none.toml", "cannot read --config none.toml"),
        ("produce --data demo --bus 0.log/bus", "Not a directory"),
        ("serve --port 0 --bus kafka://me:secret@127.0.0.1", "a login goes in kafka.username"),
        ("produce --data demo --bus 127.0.0.1:9092", "kafka://HOST:PORT"),
        ("up --port 0 --camera 0.log", "cannot use 0.log: it is not a video"),
        ("produce rtsp://me:secret@127.0.0.1/live", "unexpected extra argument"),
        ("dmeo", "No such command"),
        pytest.param(
            "up --port 0 --preset cpu --short-memory 4001", "part of memory", marks=pytest.mark.slow
        ),
    ],
)
def test_a_mistake_gets_one_clear_line(start, args, reason):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        command = start(*args.format(busy=busy.getsockname()[1]).split())
        assert command.finish() == 2
    lines = command.output.splitlines()
    (line,) = [line for line in lines if not line.startswith(("Starting", "Data:", "10 classes"))]
    assert reason in line
    assert "secret" not in line


@pytest.mark.slow
def test_produce_publishes_data_and_cameras_together(start, colours, place, bus, tmp_path):
    paths = [videos.write_colours(tmp_path / f"{name}.mp4", name) for name in ("red", "blue")]
    cameras = [f"--camera={path}" for path in paths]
    assert start("produce", "--data", colours, *cameras, *options(place)).finish() == 0
    assert len(support.read_all(bus)) == 151
    frames = support.read_all(bus, Topic.FRAMES)
    assert sorted(frame.headers["camera"] for frame in frames) == [b"blue.mp4", b"red.mp4"]


def test_topics_lists_what_the_services_need(start):
    topics = start("topics", "--set=topic_prefix=shop", "--set=kafka.retention_days=1")
    assert topics.finish() == 0
    lines = topics.output.splitlines()
    assert lines[0] == "shop.samples cleanup.policy=delete retention.ms=86400000"
    assert len(lines) == len(Topic)


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        (["up", "--help"], {"torch", "fastapi", "av"}),
        (["run", "--data=demo", "--limit=4", *TINY], {"aiokafka", "fastapi", "pydantic"}),
    ],
    ids=["help", "run"],
)
@pytest.mark.slow
def test_commands_import_only_what_they_need(tmp_path, args, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "onstream", *args]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
    assert "click" in imported
    assert not imported & unwanted
