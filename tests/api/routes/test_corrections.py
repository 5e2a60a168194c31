import pytest

import support
from api_client import Api, report
from commands import options
from libraries import add, feed
from onstream_core.wire.records import Relabel, Remove, Retire, Split


def test_without_a_library_corrections_are_published_as_they_were_given(bus, storage):
    api = Api(bus, storage, library="off")
    api.hear(report("glass", other_labels=("glas",)))
    assert api.post("/classes/retire", json={"label": "gras"}).status_code == 404
    replies = [
        api.post("/classes/merge", json={"label": "glas", "into": "glass"}),
        api.post("/classes/retire", json={"label": "glass"}),
        api.put("/samples/ab:cats/1%20%23.jpg:0", json={"label": "dog"}),
        api.delete("/samples/7"),
    ]
    assert {(reply.status_code, reply.json()["outcome"]) for reply in replies} == {(202, "queued")}
    assert support.read_items(bus) == [
        Retire("glas", "glass"),
        Retire("glass"),
        Relabel("ab:cats/1 #.jpg:0", "dog"),
        Remove("7"),
    ]
    assert api.get("/status").json()["lag"] == 4


@pytest.mark.processes
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["relabel", "a", "007"], [Relabel("a", "007", support.png("red"), "glass", Split.TRAIN)]),
        (["remove", "a", "b"], [Remove("a", was="glass"), Remove("b", was="glass")]),
        (["merge", "glass", "Glas"], [Retire("glass", "Glas")]),
        (["retire", "glass"], [Retire("glass")]),
    ],
)
@pytest.mark.slow
def test_each_correction_has_a_command(start, bus, place, library, command, expected):
    feed(library, bus, add("a", "glass"), add("b", "glass", 1))
    assert start(*command, *options(place)).finish() == 0
    assert support.read_items(bus)[2:] == expected
    lost = start(*command, "--state=nowhere")
    assert (lost.finish(), "there is no log" in lost.output) == (2, True)
