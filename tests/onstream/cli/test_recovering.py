"""Erasure, backup and recovery, through the real commands."""

import shutil

import pytest

from commands import options, status, wait_for
from onstream_learner.persistence.folder import has_checkpoint
from states import SETTINGS, State
from support import both_buses, png

pytestmark = [pytest.mark.slow, pytest.mark.processes]


def teach(client, numbers):
    for n in numbers:
        given = {"label": "red", "id": f"photo-{n}", "split": "train", "wait": n == numbers[-1]}
        assert client.post("/learn", params=given, content=png("red", n)).is_success


@both_buses
def test_a_running_state_erases_and_is_backed_up(start, place, tmp_path):
    is_kafka = place["bus"].startswith("kafka")
    where = options(place if is_kafka else {"state": place["state"]})
    up = start("up", "--port=0", *where, *options(SETTINGS))
    client, state = up.client(), State(place)
    wait_for(lambda: status(client)["learner_alive"])
    client.post("/predict?id=photo-0", content=png("red", 0))
    teach(client, range(12))
    assert state.files_with(png("red", 0))
    reply, command = client.delete("/samples/photo-0").json(), start("remove", "photo-1", *where)
    assert command.finish() == 0
    for said in reply.get("detail", ""), command.output:
        assert ("keeps the image at least until it is over 7 days old" in said) == is_kafka
    wait_for(lambda: not any(state.files_with(png("red", n)) for n in (0, 1)))
    wait_for(lambda: has_checkpoint(tmp_path / "state"))
    backup = tmp_path / "backup"
    assert start("backup", backup, *where).finish() == 0
    up.ctrl_c()
    assert up.finish() == 0

    for lost in "checkpoints", "bus":
        shutil.rmtree(backup / lost)
    client = (up := start("up", "--port=0", "--state", backup)).client()
    wait_for(lambda: status(client)["learner_alive"])
    teach(client, range(12, 15))
    wait_for(lambda: status(client)["samples_seen"] == 13)
    assert len(client.get("/samples?limit=99").json()) == 13
    assert "Learning with er" in up.output
