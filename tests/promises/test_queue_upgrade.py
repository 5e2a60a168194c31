"""The waiting photos, merges and scores that a release's own services left, opened by `up`."""

import os

import pytest

import release
from commands import Command, options, status, wait_for
from support import TINY, png

pytestmark = [pytest.mark.slow, pytest.mark.processes]


@pytest.mark.parametrize(("commit", "has_queue"), [("1939b12", False), ("6b0da92", True)])
def test_waiting_photos_and_merges_open_whole(start, tmp_path, commit, has_queue):
    up = "up", "--port=0", "--state=state", *options(TINY | {"method": "frozen"})
    path = release.check_out(tmp_path / "release", commit)
    old = Command(tmp_path, "old", *up, env=os.environ | {"PYTHONPATH": path})
    try:
        api = old.client()
        for n, (colour, label) in enumerate([("red", "red"), ("red", "rde"), ("blue", "blue")]):
            api.post(f"/learn?label={label}&id=taught-{n}", content=png(colour, n))
        wait_for(lambda: len(status(api)["classes"]) == 3 and api.get("/readyz").is_success)
        api.post("/classes/merge", json={"label": "rde", "into": "red"}).raise_for_status()
        for n, name in enumerate(["waits", "labelled", "skipped", "put back"], 10):
            api.post(f"/predict?id={name}", content=png("blue", n)).raise_for_status()
        api.post("/feedback", json={"id": "labelled", "label": "blue"}).raise_for_status()
        wait_for(lambda: status(api)["samples_seen"] == 4)
        scores = wait_for(lambda: (now := api.get("/feedback").json())["accuracy"] and now)
        for path in ("review/skipped", "review/put back", "feedback/put back") * has_queue:
            api.delete(path).raise_for_status()
        old.ctrl_c()
        assert old.finish() == 0
    finally:
        old.end()

    api = start(*up).client()
    wait_for(lambda: status(api)["samples"] == 4 and api.get("/feedback").json()["join_alive"])
    wait_for(lambda: status(api)["learner_alive"])
    waiting = {
        name for item in api.get("/review").json() for name in (item["id"], *item["similar"])
    }
    assert waiting == {"waits", "put back", *["skipped"] * (not has_queue)}
    assert api.get("/feedback").json()["right"] == scores["right"] == 1
    assert api.get("/classes/merged").json() == [{"label": "rde", "into": "red"}]
    assert api.post("/classes/unmerge?wait=true", json={"label": "rde"}).json()["samples"] == 1
    labelled = api.post("/feedback?wait=true", json={"id": "waits", "label": "blue"})
    assert (labelled.json()["outcome"], api.get("/images/waits").content) == (
        "learned",
        png("blue", 10),
    )
    assert api.get("/feedback").json()["right"] == 2
