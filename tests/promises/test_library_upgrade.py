"""A library of format 1, as that release's own services wrote it, on both databases."""

import os

import pytest

import release
from commands import Command, options, status, wait_for
from libraries import both_databases
from support import TINY, png

pytestmark = [pytest.mark.slow, pytest.mark.processes]

# Each sample's id is its label and a number.
TAUGHT = {"red": 3, "rde": 2, "rd": 1, "bleu": 2, "green": 2, "junk": 2}
IDS = [f"{label}-{n}" for label, count in TAUGHT.items() for n in range(count)]
CORRECTIONS = [
    ("POST", "/classes/merge", {"label": "rd", "into": "rde"}),
    ("POST", "/classes/merge", {"label": "rde", "into": "red"}),
    ("POST", "/classes/merge", {"label": "bleu", "into": "blue"}),  # a rename
    ("PUT", "/samples/red-0", {"label": "blue"}),
    ("PUT", "/samples/red-0", {"label": "green"}),
    ("POST", "/samples/green-0/confirm", None),
    ("POST", "/classes/retire", {"label": "junk"}),
    ("DELETE", "/samples/red-1", None),
]


def send(api, verb, path, body=None):
    return api.request(verb, path, json=body).raise_for_status().json()


def shown(api):
    """All that the routes show of the library."""
    lists = "limit=99", "retired=true", "label=red", "label=blue", "split=test"
    return {
        "lists": [api.get(f"/samples?{query}").raise_for_status().json() for query in lists],
        "samples": {name: {"group": None} | api.get(f"/samples/{name}").json() for name in IDS},
        "images": {name: api.get(f"/images/{name}").content for name in IDS},
        "merged": {entry["label"]: entry["into"] for entry in api.get("/classes/merged").json()},
    }


def sizes(api):
    return {entry["name"]: entry["samples_seen"] for entry in api.get("/classes").json()}


@both_databases
def test_it_opens_whole_and_its_corrections_can_still_be_taken_back(
    start, tmp_path, place, library
):
    up = "up", "--port=0", *options(TINY | place | {"method": "frozen"})
    path = release.check_out(tmp_path / "release", "6b0da92")
    old = Command(tmp_path, "old", *up, env=os.environ | {"PYTHONPATH": path})
    try:
        api = old.client()
        wait_for(lambda: status(api)["learner_alive"])
        assert "samples" not in status(api), "this is not the release's code"
        for seed, name in enumerate(IDS):
            query = {"id": name, "label": name.split("-")[0]}
            query["split"] = "test" if name == "green-1" else "train"
            api.post("/learn", params=query, content=png("red", seed)).raise_for_status()
        wait_for(lambda: api.get(f"/samples/{IDS[-1]}").is_success)
        for correction in CORRECTIONS:
            send(api, *correction)
        wait_for(lambda: api.get("/samples/red-1").status_code == 404)
        merged = {"rd": "red", "rde": "red", "bleu": "blue"}
        wait_for(lambda: shown(api)["merged"] == merged)
        before = shown(api)
        old.ctrl_c()
        assert old.finish() == 0
    finally:
        old.end()
    assert before["samples"]["green-0"]["confirmed"]
    assert len(before["samples"]["red-0"]["past_labels"]) == 2

    api = start(*up).client()
    wait_for(lambda: status(api)["learner_alive"])
    assert shown(api) == before
    assert library.counts() == {"red": 4, "blue": 2, "green": 3}
    assert api.post("/learn?label=red&id=red-1", content=png("red", 1)).status_code == 409

    unmerge = send(api, "POST", "/classes/unmerge", {"label": "rde"})
    assert (unmerge["samples"], library.counts()["red"]) == (3, 1)
    send(api, "POST", f"/actions/{unmerge['action']}/undo")
    assert (shown(api)["merged"], library.counts()["red"]) == (merged, 4)
    for label in "rd", "rde", "bleu":
        send(api, "POST", "/classes/unmerge", {"label": label})
    send(api, "PUT", "/samples/junk-0", {"label": "junk"})
    assert library.counts() == {"red": 1, "rde": 2, "rd": 1, "bleu": 2, "green": 3, "junk": 1}
    wait_for(lambda: sizes(api) == library.counts() | {"green": 2})  # One is a test sample.
