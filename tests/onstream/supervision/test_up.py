"""`onstream up` and `onstream demo`, run as real processes."""

import json
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

import support
from commands import options, status, wait_for

pytestmark = pytest.mark.processes

TINY = options(support.TINY)


@pytest.mark.slow
@support.both_buses
def test_up_answers_while_it_learns_stops_cleanly_and_resumes(start, colours, place):
    args = "up", "--port=0", *options(place | {"state": "my state"}), *TINY
    up = start(*args, "--data", colours, "--rate=20", "--set=publish_seconds=0.2")
    curl = up.printed(r"curl .*/predict")
    client = up.client()
    wait_for(lambda: client.get("/readyz").is_success)
    answer = subprocess.run(curl, shell=True, cwd="/", capture_output=True, check=True).stdout
    assert json.loads(answer)["label"] in support.COLOURS

    def ask():
        versions = []
        while len(set(versions)) < 4:
            reply = client.post("/predict", content=support.png("red", 999))
            versions.append(reply.raise_for_status().json()["model_version"])
            time.sleep(0.02)  # The learner needs a core too.
        return versions

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        for n in range(1000, 2000):  # Versions keep coming, even after the producer has ended.
            if all(asker.done() for asker in askers):
                break
            client.post("/learn?label=red", content=support.png("red", n)).raise_for_status()
            time.sleep(0.4)
        else:
            up.end()
    assert all(asker.result() == sorted(asker.result()) for asker in askers)

    up.printed("The stream has ended")
    before = wait_for(lambda: (now := status(client))["lag"] == 0 and now)
    assert before["samples_seen"] >= 120
    for name in "accuracy", "a_auc", "kgr":  # KLR is undefined if the early model knew nothing.
        assert f"\nonstream_{name} " in client.get("/metrics").text
    up.ctrl_c()
    assert up.finish() == 0

    again = start(*args)
    client = again.client()
    assert status(client)["samples_seen"] == before["samples_seen"]
    client.post("/learn?label=new", content=support.png("blue", 5000)).raise_for_status()
    after = wait_for(lambda: "new" in (now := status(client))["classes"] and now)
    assert after["classes"] == [*before["classes"], "new"]
    assert after["model_version"] > before["model_version"]
    again.kill()  # Its services must not outlive it.
    assert again.finish() == -signal.SIGKILL


@pytest.mark.slow
def test_up_describes_a_watched_folder_and_learns_what_is_put_in_it(start, place, tmp_path):
    def put(colour):
        (tmp_path / "photos" / colour).mkdir(parents=True)
        (tmp_path / "photos" / colour / "1.png").write_bytes(support.png(colour))

    put("red")
    up = start(
        "up", "--port=0", *options(place | {"holdout": 0}), *TINY, "--data=photos", "--watch"
    )
    client = up.client()
    assert "class folders, watched" in up.output
    wait_for(lambda: status(client)["classes"] == ["red"])
    put("blue")
    wait_for(lambda: status(client)["classes"] == ["red", "blue"])
    up.ctrl_c()
    assert up.finish() == 0


@pytest.mark.slow
def test_beyond_loopback_it_needs_the_token_that_it_prints(start, colours, place):
    up = start("up", "--host=0.0.0.0", "--port=0", *options(place), *TINY, "--data", colours)
    token = up.printed(r"(?<=/#token=)\S+")
    answer = subprocess.check_output(up.printed(r"curl .*/predict"), shell=True)
    assert json.loads(answer)["label"] in support.COLOURS
    replica = start("serve", "--host=0.0.0.0", "--port=0", *options(place))
    assert replica.printed(r"(?<=/#token=)\S+") == token
    for client in up.client(), replica.client():
        assert client.get("/samples").status_code == 401
        assert client.post("/learn?label=red", content=support.png("red")).status_code == 401
        assert client.get("/samples", headers={"Authorization": f"Bearer {token}"}).is_success


@pytest.mark.slow
def test_the_demo_learns_its_bundled_images_and_answers_others(start):
    demo = start("demo", "--port=0")
    client = demo.client()
    assert wait_for(lambda: status(client)["samples_seen"])
    wait_for(lambda: any(camera["label"] for camera in client.get("/cameras").json()))
    demo.ctrl_c()
    assert demo.finish() == 0


@pytest.mark.slow
@support.both_buses
def test_each_service_is_restarted_after_a_kill_and_nothing_is_lost(start, colours, place):
    up = start("up", "--port=0", *options(place), *TINY, "--data", colours, "--rate=20")
    client = up.client()
    learner, api, join = up.services()
    wait_for(lambda: status(client)["samples_seen"])

    learner.kill()
    up.printed("the learner was killed by SIGKILL. Restarting it in 1 s")
    up.printed("The stream has ended")
    wait_for(lambda: status(client)["lag"] == 0 and client.get("/readyz").is_success)
    assert status(client)["samples_seen"] == 120

    api.kill()
    up.printed("the API was killed")
    client = up.client()
    answer = client.post("/predict", content=support.png("blue", 999)).raise_for_status().json()
    assert answer["label"] == "blue"

    join.kill()
    up.printed("the join was killed")
    client.post("/feedback", json={"id": answer["id"], "label": "navy"}).raise_for_status()
    wait_for(lambda: "navy" in status(client)["classes"])

    wait_for(lambda: len(up.services()) == 3)
    up.ctrl_c()
    assert up.finish() == 0


@pytest.mark.slow
def test_a_crash_loop_stops_every_service_and_says_why(start, place):
    up = start("up", "--port=0", *options(place), *TINY)
    up.client()
    others = up.services()[:2]

    def kill_the_join():
        for process in set(up.services()) - set(others):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return up.poll() is not None

    wait_for(kill_the_join)
    assert up.finish() == 1
    assert "the join was killed by SIGKILL. It has died 5 times" in up.output.splitlines()[-1]


@pytest.mark.slow
def test_a_stream_that_was_learned_before_is_reported_as_ended(start, colours, place):
    for _ in range(2):
        up = start("up", "--port=0", *options(place), *TINY, "--data", colours, "--limit=12")
        up.printed("The stream has ended")
        up.ctrl_c()
        assert up.finish() == 0
        assert "12/12 learned" in up.output
