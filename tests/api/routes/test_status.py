from api_client import BLUE, report
from onstream_core.wire.messages import Span


def test_status_before_the_first_model(api):
    api.hear(report())
    assert api.get("/status").json() == {
        "samples_seen": 0,
        "samples": None,
        "library_version": None,
        "pinned": None,
        "classes": [],
        "model_version": None,
        "accuracy": None,
        "held_out": None,
        "estimate": None,
        "shifted": False,
        "labels_needed": None,
        "can_find_unknown": None,
        "samples_needed": None,
        "review_waiting": 0,
        "lag": 0,
        "learner_alive": True,
        "learner_starting": False,
        "bus_alive": True,
    }
    for reply in api.post("/predict", content=BLUE), api.get("/readyz"):
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert api.get("/healthz").status_code == 200
    metrics = api.metrics()
    assert metrics["onstream_samples_total",] == 0
    assert not {("onstream_accuracy",), ("onstream_klr",), ("onstream_model_version",)} & {*metrics}


def test_the_history_names_the_classes_that_arrived(api):
    assert api.get("/history").json() == []
    api.hear(report("a", "b", trend=(Span(4, {1: 3, 0: 1}, accuracy=0.5),)))
    (span,) = api.get("/history").json()
    assert (span["samples_seen"], span["accuracy"], span["klr"]) == (4, 0.5, None)
    assert span["arrivals"] == {"a": 1, "b": 3}


def test_merged_labels_are_listed_and_are_not_taken_for_typos(api):
    api.hear(report("glass", "Glas", aliases={"glas": "glass"}, other_labels=("glas",)))
    assert api.get("/classes/merged").json() == [{"label": "glas", "into": "glass"}]
    for label, similar in ("glas", []), (" glass", []), ("GLASS", ["glass", "Glas"]):
        assert api.get("/classes/similar", params={"label": label}).json() == similar
