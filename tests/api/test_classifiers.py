"""Several classifiers in one deployment."""

import os
import re
import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

import support
from commands import options, wait_for
from home import Home, route
from libraries import library_at
from onstream_core.actions import arranging
from onstream_core.errors import ConflictError, SampleError
from onstream_core.library.reading import open_library
from onstream_core.wire.layout import Layout, newest
from onstream_learner.recovery import deleting
from onstream_learner.recovery.backup import back_up
from onstream_learner.recovery.repair import repair

NAME = '<b>Tür & "Tor" #%?'
everywhere = pytest.mark.parametrize(
    "place",
    [
        pytest.param("embedded", marks=pytest.mark.slow),
        pytest.param("kafka", marks=pytest.mark.kafka),
        pytest.param("postgres", marks=pytest.mark.postgres),
    ],
    indirect=True,
)


def teach(home, name, **labels):
    for colour, label in labels.items():
        query, url = {"label": label, "split": "train"}, route("classifiers", name, "/learn")
        home.post(url, params=query, content=support.png(colour)).raise_for_status()
    wait_for(lambda: all(answer(home, name, c).get("label") == n for c, n in labels.items()))


def answer(home, name, colour, **query):
    url = route("classifiers", name, "/predict")
    return home.post(url, params={"record": False} | query, content=support.png(colour, 1)).json()


@everywhere
def test_each_has_its_own_classes_queue_and_metrics_and_outlasts_a_restart(place, bus):
    with Home(place, ["learn", "serve", "join"]) as home:
        assert home.add_classifier(NAME)["classes"] == []
        teach(home, "default", red="apple", blue="plum")
        teach(home, NAME, red="closed", blue="open")
        wait_for(lambda: home.read("/status")["classes"] == ["apple", "plum"])
        own = route("classifiers", NAME)
        home.write("POST", f"{own}/feedback", id="early", label="ajar")  # which the join matches
        answer(home, NAME, "green", id="early", record=True)
        wait_for(lambda: home.read(f"{own}/status")["classes"] == ["closed", "open", "ajar"])
        families = [*text_string_to_metric_families(home.get("/metrics").text)]
        (classes,) = (family for family in families if family.name == "onstream_classes")
        assert [(s.labels, s.value) for s in classes.samples] == [
            ({}, 2),
            ({"classifier": NAME}, 3),
        ]
        assert "\nonstream_classes 3.0\n" in home.get(f"{own}/metrics").text
        assert home.get(f"{own}/page/main.js").is_success
    with Home(place, ["serve"]) as home:
        assert wait_for(lambda: answer(home, NAME, "blue").get("label")) == "open"


@everywhere
def test_a_deleted_one_leaves_nothing_and_its_name_is_free_at_once(place, request, tmp_path):
    with Home(place, ["learn", "serve"]) as home:
        prefix = home.add_classifier("door")["topic_prefix"]
        library = library_at(place | {"topic_prefix": prefix})
        teach(home, "door", red="closed")
        home.write("DELETE", "/classifiers/door")
        assert home.get("/classifiers/door/status").status_code == 404
        home.add_classifier("door")
        teach(home, "door", red="shut")
        assert wait_for(lambda: home.read("/classifiers/door/status")["classes"]) == ["shut"]
        # Unlike `rglob`, `walk` passes over a folder that is deleted while it looks.
        name = prefix.rpartition(".")[2]
        wait_for(lambda: not any(name in str(listing) for listing in os.walk(tmp_path)))
        if request.node.get_closest_marker("postgres"):
            assert library.database.rename_schema() is None
        if request.node.get_closest_marker("kafka"):
            kafka = request.getfixturevalue("kafka")
            wait_for(lambda: prefix not in str(kafka.admin(lambda admin: admin.list_topics())))


@everywhere
def test_a_backup_has_them_all(place, tmp_path):
    with Home(place, ["learn", "serve"]) as home:
        home.add_classifier("door"), home.add_classifier("unused")
        teach(home, "door", red="closed", blue="open")
        assert back_up(home.config, tmp_path / "backup") == 2
    with Home({"state": str(tmp_path / "backup")}, ["learn", "serve"]) as home:
        assert wait_for(lambda: answer(home, "door", "blue").get("label")) == "open"
        assert len(home.read("/classifiers/door/samples")) == 2


@pytest.mark.slow
def test_a_backup_mends_the_right_library_and_outlasts_a_deletion(
    place, bus, tmp_path, monkeypatch
):
    monkeypatch.setattr(deleting, "WAIT", 1)
    with Home(place, ["learn", "serve"]) as home:
        home.add_classifier("door")
        teach(home, "default", red="apple"), teach(home, "door", red="closed", blue="open")
        back_up(home.config, backup := tmp_path / "backup")
    own = home.config.of_classifier(bus.latest(Layout).id_of("door"))
    shutil.rmtree(own.storage.state_folder / "library"), shutil.rmtree(own.storage.bus_folder)
    repair(own, backup)
    assert open_library(own).counts() == {"closed": 1, "open": 1}
    with Home(place, ["serve"]) as home:
        home.write("DELETE", "/classifiers/door")
    with Home(place, ["learn"]):
        wait_for(lambda: not bus.latest(Layout).deleted)
    assert not own.storage.state_folder.exists()


@pytest.mark.slow
@pytest.mark.processes
def test_the_commands_take_a_classifier(place, start, learn, colours, tmp_path):
    def output_of(*args, status=0):
        command = start(*args, *options(place))
        assert command.finish() == status, command.output
        return command.output

    def classes_under_up(*args):
        with (up := start("up", "--port=0", *args, *options(place))).client() as api:
            wait_for(lambda: api.get("/status").json()["learner_alive"])
            if "--fresh" not in args:
                wait_for(lambda: len(api.get("/classifiers/door/classes").json()) == 3)
            found = {each["name"]: len(each["classes"]) for each in api.get("/classifiers").json()}
        up.ctrl_c()
        assert up.finish() == 0
        return found

    learn([support.record("red", 1), support.END], method="frozen")
    tiny = options(support.TINY | {"method": "frozen"})
    assert classes_under_up(f"--data={colours}", "--classifier=door", *tiny) == {
        "default": 1,
        "door": 3,
    }
    (photo := tmp_path / "a.png").write_bytes(support.png("green", 999))
    assert '"label": "green"' in output_of("predict", photo, "--json", "--classifier=door")
    assert "choose from 'default', 'door'" in output_of("models", "--classifier=dor", status=2)
    assert classes_under_up("--relearn", "--classifier=door", "--set=image_size=16")["door"] == 3
    shown = (output_of("learn", "--print-config", f"--classifier={n}") for n in ("default", "door"))
    assert [re.search(r"image_size = (\d+)", text)[1] for text in shown] == ["8", "16"]
    assert [*classes_under_up("--fresh", *tiny)] == ["default"]
    assert [*tmp_path.glob("state/old-*/classifiers/door-*/library")]


@pytest.mark.slow
def test_one_that_cannot_learn_does_not_stop_the_others(place, storage, caplog):
    with Home(place, ["serve"]) as home:
        its_id = home.add_classifier("door")["topic_prefix"].rpartition(".")[2]
        (storage.of_classifier(its_id).state_folder / "unfinished-backup").touch()
        home.start("learn")
        wait_for(lambda: "the learner of 'door' stopped" in caplog.text)
        teach(home, "default", red="apple")


@pytest.mark.parametrize("lost", ["the bus", "the library"])
def test_the_layout_outlasts_the_loss_of_either_of_its_homes(place, bus, library, tmp_path, lost):
    made = arranging.change(bus, library, lambda old: arranging.add_classifier("door", old))
    place = place | {lost.removeprefix("the "): str(tmp_path / "new")}
    with support.bus_at(place) as bus:
        arranging.change(bus, library := library_at(place), lambda old: old, by_person=False)
        assert bus.latest(Layout) == arranging.stored_layout(library) == made


def test_a_service_s_change_to_an_empty_layout_never_displaces_a_person_s():
    by_person, by_service = Layout(edits=1, time=1), Layout(time=2)
    assert newest(by_service, by_person, None) is by_person


def test_an_id_from_the_bus_cannot_name_another_folder():
    assert Layout.parse(Layout(deleted=("../..",)).record()) is None


@pytest.mark.parametrize("name", ["", " ", "a/b", "..", "a\nb", "x" * 65])
def test_a_name_that_no_url_can_hold_is_refused(name):
    with pytest.raises(SampleError, match="name"):
        arranging.checked_name(name, "classifier")


def test_what_cannot_be_made_or_deleted(monkeypatch):
    monkeypatch.setattr(arranging, "MAX_CLASSIFIERS", 2)
    layout = arranging.add_classifier("door", Layout(drawn={"a": arranging.Sensor("c", "door")}))
    for edit, name, cause in (
        (arranging.add_classifier, "default", "already"),
        (arranging.add_classifier, "door", "already"),
        (arranging.add_classifier, "bin", "the most"),
        (arranging.delete_classifier, "default", "cannot be deleted"),
        (arranging.delete_classifier, "door", "the sensor 'a' uses"),
    ):
        with pytest.raises(ConflictError, match=cause):
            edit(name, layout)
