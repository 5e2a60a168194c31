"""Actions and their undoing over HTTP. The learner runs only when a test says so."""

import time

import pytest

from api_client import Api, report
from libraries import labels
from onstream import fresh
from onstream_api.routes import actions
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Sample, Split
from onstream_learner.recovery.backup import back_up
from review import prediction
from states import State
from support import END, png, records


def teach(api, label, *numbers, **params):
    """One action. Returns its id."""
    params |= {"label": label, "action": f"teach {label} {numbers}"}
    for n in numbers:
        api.post("/learn", params=params | {"id": n}, content=png("red", n)).raise_for_status()
    return params["action"]


def post(api, path, **body):
    return api.post(path, json=body).raise_for_status().json()


def merge(api, label, into):
    return post(api, "/classes/merge", label=label, into=into)


def relabel(api, number, label):
    return api.put(f"/samples/{number}", json={"label": label}).raise_for_status().json()["action"]


def undo(api, action):
    return post(api, f"/actions/{action}/undo")


@pytest.fixture
def counts(api, learn, library):
    """Runs the learner to the log's end, and returns its counts, which must be the library's."""

    def counts(**values):
        learn([END], **{"method": "frozen", "holdout": 0} | values)
        api.poll()
        learned = {entry["name"]: entry["samples_seen"] for entry in api.get("/classes").json()}
        trained = [sample.label for sample in library.scan() if sample.split is Split.TRAIN]
        assert learned == {label: trained.count(label) for label in trained}
        return learned

    return counts


def test_a_batch_that_a_shutdown_cuts_short_is_queued_and_later_undone_whole(
    api, bus, storage, counts
):
    teach(api, "ant", 0)
    api.hear(report())
    api.context.end_waits()
    for n in 1, 2:
        reply = api.post(f"/learn?label=bee&id={n}&action=batch&wait=true", content=png("red", n))
        assert (reply.status_code, reply.json()["outcome"]) == (202, "queued")
        assert "the server is stopping" in reply.json()["detail"]
    assert api.get("/actions/batch").json()["state"] == "queued"

    assert counts() == {"ant": 1, "bee": 2}
    (restarted := Api(bus, storage)).poll()
    batch = restarted.get("/actions/batch").json()
    assert (batch["state"], batch["photos"], batch["undoable"]) == ("done", 2, True)
    assert undo(restarted, "batch")["restored"] == 2
    assert counts() == {"ant": 1}


def test_an_undo_does_the_rest_and_names_what_was_changed_again(api, library):
    batch = teach(api, "ant", 0, 1, 2, 3)
    api.delete("/samples/1").raise_for_status()
    relabel(api, 2, "bee")
    reply = undo(api, batch)
    assert (reply["restored"], labels(library)) == (2, {"2": "bee"})
    assert reply["changed"] == [{"id": "2", "label": "bee", "detail": "it is labelled 'bee'"}]


def test_an_undo_that_is_sent_again_changes_nothing(api, library):
    teach(api, "ant", 0)
    undo(api, first := relabel(api, 0, "bee"))
    relabel(api, 0, "bee")
    again = undo(api, first)
    assert (again["restored"], again["detail"]) == (0, "it was already undone")
    assert labels(library) == {"0": "bee"}


def test_a_label_without_a_prediction_is_not_hidden_by_the_rest_of_its_action(
    api, bus, counts, monkeypatch
):
    bus.publish(Topic.PREDICTIONS, [prediction("asked", 1)])
    for name in "asked", "lost":
        post(api, "/feedback?action=group", id=name, label="ant")
    assert counts() == {"ant": 1}
    assert api.get("/actions/group").json()["state"] == "queued"
    reply = undo(api, "group")
    assert (reply["restored"], [entry["id"] for entry in reply["changed"]]) == (1, ["lost"])
    later = time.time() + 73 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    group = api.get("/actions/group").json()
    assert (group["state"], [entry["id"] for entry in group["refused"]]) == ("done", ["lost"])


def test_a_removal_is_not_undone_and_an_unknown_action_is_not_found(api):
    teach(api, "ant", 0)
    removal = api.delete("/samples/0").json()["action"]
    assert not api.get(f"/actions/{removal}").json()["undoable"]
    assert api.post(f"/actions/{removal}/undo").status_code == 409
    assert api.post("/actions/nope/undo").status_code == 404


def test_a_page_starts_after_a_sample_that_was_undone(api):
    teach(api, "ant", 0)
    batch = teach(api, "ant", 1)
    teach(api, "ant", 2)
    undo(api, batch)
    assert [sample["id"] for sample in api.get("/samples?after=1").json()] == ["0"]


def test_a_large_action_lists_only_some_samples(api, library, monkeypatch):
    monkeypatch.setattr(actions, "MAX_SAMPLES", 2)
    found = api.get(f"/actions/{teach(api, 'ant', 0, 1, 2)}").json()
    assert (found["photos"], len(found["samples"])) == (3, 2)
    beyond_any_database = [str(n) for n in range(260_000)]
    assert sorted(library.get_many(beyond_any_database)) == ["0", "1", "2"]


def test_a_confirmation_keeps_a_relabel_that_the_learner_has_yet_to_read(api, counts):
    teach(api, "ant", 0, 1)
    relabel(api, 0, "bee")
    assert post(api, "/samples/0/confirm")["label"] == "bee"
    assert counts() == {"ant": 1, "bee": 1}
    assert api.get("/samples/0").json()["confirmed"]


def test_a_merge_is_unmerged_while_the_learner_is_behind(api, counts):
    teach(api, "ant", 0, 1)
    teach(api, "bee", 2)
    assert merge(api, "ant", "bee")["kind"] == "merge"
    assert post(api, "/classes/unmerge", label="ant")["samples"] == 2
    assert counts() == {"ant": 2, "bee": 1}


def test_undoing_a_rename_takes_along_the_samples_that_were_confirmed_or_taught_since(api, counts):
    teach(api, "ant", 0, 1)
    rename = merge(api, "ant", "bee")["action"]
    post(api, "/samples/0/confirm")
    teach(api, "bee", 2)
    assert undo(api, rename)["changed"] == []
    assert counts() == {"ant": 3}


def test_renaming_a_class_back_can_be_undone(api, counts):
    teach(api, "ant", 0)
    merge(api, "ant", "bee")
    undo(api, merge(api, "bee", "ant")["action"])
    assert counts() == {"bee": 1}


def test_a_former_name_can_be_given_to_another_class(api, counts):
    teach(api, "ant", 0, 1)
    teach(api, "cat", 2)
    merge(api, "ant", "bee")
    assert merge(api, "cat", "ant")["kind"] == "rename"
    assert counts() == {"bee": 2, "ant": 1}


def test_a_retired_class_does_not_come_back_into_one_that_has_taken_its_name(api, counts):
    teach(api, "ant", 0, 1)
    teach(api, "cat", 2)
    retired = post(api, "/classes/retire", label="ant")["action"]
    renamed = merge(api, "cat", "ant")["action"]
    assert sorted(entry["id"] for entry in undo(api, retired)["changed"]) == ["0", "1"]
    undo(api, renamed), undo(api, retired)
    assert counts() == {"ant": 2, "cat": 1}


def test_undoing_an_earlier_merge_or_unmerge_leaves_a_later_merge(api, library):
    for n, label in enumerate(["ant", "bee", "cat"]):
        teach(api, label, n)
    earlier = merge(api, "ant", "bee"), post(api, "/classes/unmerge", label="ant")
    merge(api, "ant", "cat")
    for reply in earlier:
        (changed,) = undo(api, reply["action"])["changed"]
        assert changed["detail"] == "'ant' stands for 'cat' now"
        assert labels(library) == {"0": "cat", "1": "bee", "2": "cat"}


def test_one_action_undoes_only_one_other(api, library):
    first, second = teach(api, "ant", 0), teach(api, "bee", 1)
    sent = [api.post(f"/actions/{name}/undo?action=u") for name in (first, first, second)]
    assert [reply.status_code for reply in sent] == [202, 202, 409]
    undo(api, "u")
    assert (undo(api, first)["restored"], labels(library)) == (1, {"1": "bee"})


def test_a_merge_is_undone_whole_after_a_relabel_that_was_undone(api, counts):
    teach(api, "ant", 0, 1)
    teach(api, "bee", 2)
    merged = merge(api, "ant", "bee")["action"]
    undo(api, relabel(api, 0, "cat"))
    assert undo(api, merged)["changed"] == []
    assert counts() == {"ant": 2, "bee": 1}
    assert api.get("/classes/merged").json() == []


def test_removing_lowers_the_counts_and_ends_a_class_that_outgrew_the_memory(api, bus, counts):
    small = {"method": "er", "updates_per_sample": 0.05, "memory": 8}
    bus.publish(Topic.SAMPLES, records(30))
    assert counts(**small) == {"red": 10, "green": 10, "blue": 10}
    for n in range(0, 30, 3):
        api.delete(f"/samples/red-{n}").raise_for_status()
    assert api.get("/status").json()["samples"] == 20
    assert counts(**small) == {"green": 10, "blue": 10}


@pytest.mark.parametrize("taken_back", ["teaching", "class"])
def test_samples_that_come_back_before_the_learner_drew_their_split_are_counted_alike(
    api, counts, taken_back
):
    batch = teach(api, "ant", *range(9))
    if taken_back == "class":
        undo(api, post(api, "/classes/retire", label="ant")["action"])
    else:
        undo(api, undo(api, batch)["action"])
    assert counts(holdout=0.5) == {"ant": 9}


def test_a_group_outlasts_corrections_relearning_and_a_backup(api, learn, place, tmp_path):
    teach(api, "red", 1, group=" tile 7 ")
    teach(api, "red", 2, group="")
    assert api.post("/learn?label=red&group=a%0Ab", content=png("red", 9)).status_code == 400
    redo = undo(api, teach(api, "red", 3, group="tile 8", split="test"))["action"]
    undo(api, redo)
    undo(api, relabel(api, 1, "pink"))
    groups = [api.get(f"/samples/{n}").json()["group"] for n in (1, 2, 3)]
    assert groups == ["tile 7", None, "tile 8"]
    learn([END], method="frozen")
    back_up(State(place).config(), tmp_path / "backup")
    copy = State({"state": str(tmp_path / "backup")})
    fresh.start_relearning(copy.config())
    result = copy.learn([Sample("4", png("red", 4), "red", group="tile 8").record(), END])
    assert (result["samples_seen"], result["held_out"]) == (2, 2)
