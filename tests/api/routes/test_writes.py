"""What a write is checked against, when the library, the log and the learner are out of step."""

import support
from api_client import Api, report
from libraries import add, feed, labels
from onstream_core.wire.messages import Topic
from support import png


def test_a_refused_request_does_not_repeat_the_rejects_of_the_records_before_it(api, bus, library):
    feed(library, bus, add("a", "ant"))
    bus.publish(Topic.SAMPLES, [add("a", "bee").record()])
    assert {api.put("/samples/none", json={"label": "x"}).status_code for _ in range(2)} == {404}
    feed(library, bus)
    assert len(support.read_all(bus, Topic.REJECTS)) == 1


def test_a_stale_report_refuses_no_label_that_the_library_has_room_for(bus, storage, library):
    (api := Api(bus, storage, max_classes=1)).hear(report("ended"))
    for n, (label, status) in enumerate([("ant", 202), ("bee", 400)]):
        assert api.post(f"/learn?label={label}&id={n}", content=png("red", n)).status_code == status
        assert api.post("/feedback", json={"id": "early", "label": label}).status_code == status
    assert labels(library) == {"0": "ant"}


def test_a_full_library_gives_up_the_images_of_what_was_undone(bus, storage, library):
    api = Api(bus, storage, max_library_gb=60e-6)

    def teach(n, action):
        return api.post(f"/learn?label=ant&id={n}&action={action}", content=png("red", n))

    full_at = next(n for n in range(50) if teach(n, "first").status_code == 503)
    undo = api.post("/actions/first/undo").json()
    assert undo["restored"] == full_at > 3
    assert [teach(n, "second").status_code for n in range(50, 50 + full_at)] == [202] * full_at
    redo = api.post(f"/actions/{undo['action']}/undo").json()
    assert {entry["detail"] for entry in redo["changed"]} == {"its image was erased"}
    assert len(labels(library)) == full_at
