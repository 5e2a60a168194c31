"""The library's commands, as separate processes beside running services."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import support
from commands import options, status, wait_for
from libraries import labels
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Split
from support import END

pytestmark = [pytest.mark.processes, pytest.mark.slow]

QUICK = {"method": "er", "updates_per_sample": 0.05}


def test_commands_wait_for_the_learner_and_say_when_there_is_none(
    start, bus, place, library, tmp_path
):
    def run(*args):
        command = start(*args, *options(place))
        return command.finish(), command.output

    bus.publish(Topic.SAMPLES, support.records(6))
    code, output = run("merge", "green", "blue")
    assert (code, "No learner is running" in output) == (0, True)
    with support.running_learner(place | QUICK) as has_learned:
        has_learned(bus)
        code, output = run("relabel", "nope", "red")
        assert (code, "no sample 'nope'" in output) == (2, True)
        assert run("unmerge", "green") == (0, "'green' is a class again, with 2 samples.\n")
        code, output = run("remove", "red-0", "nope")
        assert (code, "'red-0' is removed" in output, "'nope'" in output) == (2, True, True)
        assert run("export", "--samples=out")[0] == 0
    assert sorted(labels(library).values()) == ["blue", "blue", "green", "green", "red"]
    assert len([*(tmp_path / "out").glob("*/*.png")]) == 5


def test_a_running_api_fails_no_prediction_while_the_library_is_relearned(start, learn, place):
    learn([*support.records(60, split=Split.TRAIN), END], retain_mb=0)
    client, done = start("serve", "--port=0", *options(place)).client(), threading.Event()
    wait_for(lambda: client.get("/readyz").is_success)
    old_version = status(client)["model_version"]

    def ask():
        replies = []
        while not done.wait(0.05):
            replies.append(client.post("/predict", content=support.png("blue", 999)))
        return replies

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ask)
        try:
            new = support.TINY | place | {"method": "frozen", "image_size": 16}
            assert start("learn", "--relearn", "--until-end", *options(new)).finish() == 0
            wait_for(lambda: status(client)["model_version"] > old_version)
        finally:
            done.set()
    replies = [*asking.result(), client.post("/predict", content=support.png("blue", 999))]
    answers = {(r.status_code, r.json()["label"], r.json()["samples_seen"]) for r in replies}
    assert answers == {(200, "blue", 60)}
