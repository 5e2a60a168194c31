"""Whatever people do, in any order, the library and the model end up as they asked."""

import csv
import itertools
import shutil
import sys
import threading
import uuid
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import support
from api_client import Api
from expected import Expected
from libraries import labels
from onstream_api.review import queue
from onstream_core.config.storage import Storage
from onstream_core.library import following
from onstream_core.library.export import export_samples
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.messages import Topic
from onstream_core.wire.records import Sample, Split
from onstream_learner import service
from onstream_learner.config.service import LearnerConfig
from onstream_learner.persistence.checkpoints import Checkpoints
from onstream_learner.recovery.backup import back_up
from review import prediction

FROZEN = {"method": "frozen", "holdout": 0.3, "retain_mb": 0, "max_predictions_mb": 0.01}
SMALL_MEMORY = 3
ACTIONS_BETWEEN_UPSETS = 8

classes = st.sampled_from(["ant", "bee", "cat", "dog", "eel"])
photos = st.integers(0, 11)
reviewers = st.sampled_from(["ann", "bob"])
picks = st.integers(0, 99)
batches = st.lists(st.tuples(photos, classes), min_size=1, max_size=3)


def image(number):
    return support.png("red", int(number))


def pick(choices, number):
    return [*choices][-1 - number % len(choices)]


class People(RuleBasedStateMachine):
    """The learner runs only when a rule says so, which leaves it any distance behind."""

    def __init__(self, place, folder):
        super().__init__()
        self.folder, self.expected = folder / uuid.uuid4().hex, Expected()
        servers = {name: url for name, url in place.items() if "://" in url}
        self.values = servers | FROZEN | {"topic_prefix": self.folder.name}
        self.running, self.numbers = ExitStack(), itertools.count(100)
        self.actions_at_last_upset = 0
        self.open(self.new_folder())

    def open(self, state):
        self.running.close()
        self.state = state
        self.values |= {"state": str(state)}
        self.bus = self.running.enter_context(support.bus_at(self.values))
        self.api = Api(self.bus, Storage.pick(self.values), **self.values)
        self.library = self.api.context.library

    def ask(self, method, path, status=202, params=None, **request):
        params = {"action": self.expected.actions[-1].id} | (params or {})
        reply = self.api.request(method, path, params=params, **request)
        assert reply.status_code == status, reply.text
        return reply.json()

    @initialize(small=st.booleans(), first=st.lists(classes, min_size=4, max_size=8))
    def start(self, small, first):
        self.values |= {"max_features": SMALL_MEMORY} if small else {}
        self.teach([*enumerate(first)])
        self.predict()

    def new_photos(self, count):
        return [str(next(self.numbers)) for _ in range(count)]

    def predict(self):
        self.expected.asked_about += (names := self.new_photos(3))
        self.bus.publish(Topic.PREDICTIONS, [prediction(name, int(name)) for name in names])
        self.look("ann")

    @rule(reviewer=reviewers)
    def look(self, reviewer):
        """Between them, two reviewers are offered each waiting photo once."""
        self.api.delete(f"/reviewers/{reviewer}").raise_for_status()
        queries = (
            {"reviewer": reviewer, "limit": 2},
            *({"reviewer": name, "limit": 100} for name in ("ann", "bob")),
        )
        mine, *all_offers = (
            [item["id"] for item in self.api.get("/review", params=query).json()]
            for query in queries
        )
        assert sorted(itertools.chain(*all_offers)) == sorted(self.expected.waiting())
        assert {*mine} <= {*all_offers[reviewer == "bob"]}

    @rule(n=picks, given=st.lists(st.tuples(reviewers, classes), min_size=1, max_size=2))
    def review(self, n, given):
        """A reviewer's tab may show a photo that has been labelled or skipped elsewhere."""
        expected, name = self.expected, pick(self.expected.asked_about, n)
        for reviewer, label in given:
            expected.begin()
            is_new = not expected.photo(name)
            is_repeat = expected.labels().get(name) == expected.stands_for(label)
            body = {"id": name, "label": label, "reviewer": reviewer}
            reply = self.ask("POST", "/feedback", 202 if is_new or is_repeat else 409, json=body)
            assert (reply.get("outcome") == "repeated") == is_repeat
            if is_new:
                expected.label(name, label)

    @precondition(lambda self: self.expected.waiting())
    @rule(n=picks)
    def skip(self, n):
        self.expected.begin()
        self.ask("DELETE", f"/review/{(name := pick(self.expected.waiting(), n))}")
        self.expected.skip(name)

    @rule(batch=batches)
    def teach(self, batch):
        expected = self.expected
        expected.begin()
        for number, label in batch:
            is_new = not expected.photo(name := str(number))
            is_repeat = expected.labels().get(name) == expected.stands_for(label)
            status, params = 202 if is_new or is_repeat else 409, {"id": name, "label": label}
            self.ask("POST", "/learn", status, params, content=image(name))
            if is_new:
                expected.label(name, label)

    @precondition(lambda self: self.expected.decisions())
    @rule(chosen=st.lists(picks, min_size=1, max_size=3), label=classes)
    def relabel(self, chosen, label):
        self.expected.begin()
        for name in (pick(self.expected.decisions(), n) for n in chosen):
            self.ask("PUT", f"/samples/{name}", json={"label": label})
            self.expected.label(name, label)

    @precondition(lambda self: self.expected.decisions())
    @rule(n=picks)
    def confirm(self, n):
        self.expected.begin()
        label = self.expected.labels().get(name := pick(self.expected.decisions(), n))
        self.ask("POST", f"/samples/{name}/confirm", 202 if label else 409)
        if label:
            self.expected.label(name, label)

    @precondition(lambda self: self.expected.decisions())
    @rule(n=picks)
    def remove(self, n):
        self.expected.begin()
        self.ask("DELETE", f"/samples/{(name := pick(self.expected.decisions(), n))}")
        self.expected.remove(name)

    @precondition(lambda self: self.expected.labels())
    @rule(n=picks, into=classes)
    def rename_or_merge(self, n, into):
        expected, counts = self.expected, self.expected.counts()
        label = pick(counts, n)
        is_merge = into in counts or into in expected.merged()
        if into == label or (is_merge and expected.stands_for(into) not in counts.keys() - {label}):
            return
        expected.begin()
        reply = self.ask("POST", "/classes/merge", json={"label": label, "into": into})
        assert reply["kind"] == ("merge" if is_merge else "rename")
        (expected.merge if is_merge else expected.rename)(label, into)

    @precondition(lambda self: self.expected.merged())
    @rule(n=picks)
    def unmerge(self, n):
        self.expected.begin()
        label = pick(self.expected.merged(), n)
        self.ask("POST", "/classes/unmerge", json={"label": label})
        self.expected.unmerge(label)

    @precondition(lambda self: self.expected.labels())
    @rule(n=picks)
    def retire(self, n):
        self.expected.begin()
        label = pick(self.expected.counts(), n)
        self.ask("POST", "/classes/retire", json={"label": label})
        self.expected.retire(label)

    @rule(chosen=st.lists(st.just(0) | st.integers(0, 5), min_size=1, max_size=3))
    def undo(self, chosen):
        expected = self.expected
        for n in chosen:
            if not (undoable := [*filter(expected.can_undo, expected.actions)]):
                return
            action = pick(undoable, n)
            expected.begin()
            reply = self.ask("POST", f"/actions/{action.id}/undo")
            named, changed = {entry.get("id") for entry in reply["changed"]}, expected.undo(action)
            is_of_photos = all(kind == "photo" for kind, _ in action.changes)
            assert named == changed if is_of_photos else None not in named and named >= changed

    def is_time_for_an_upset(self):
        """Upsets are slow, so most steps are left to people."""
        return len(self.expected.actions) >= self.actions_at_last_upset + ACTIONS_BETWEEN_UPSETS

    @precondition(is_time_for_an_upset)
    @rule(label=classes)
    def flood(self, label):
        """A producer gets ahead of the library, and a camera pushes out every prediction."""
        self.actions_at_last_upset, names = len(self.expected.actions), self.new_photos(10)
        self.bus.publish(Topic.SAMPLES, [Sample(n, image(n), label).record() for n in names])
        for name in names:
            self.expected.stream(name, label)
        self.confirm(0)
        without_images = (replace(prediction(n, 0), value=b"") for n in self.new_photos(100))
        self.bus.publish(Topic.PREDICTIONS, [*without_images])
        self.predict()

    @precondition(is_time_for_an_upset)
    @rule()
    def restart(self):
        self.actions_at_last_upset = len(self.expected.actions)
        self.learn()
        self.open(self.state)

    @precondition(is_time_for_an_upset)
    @rule(batch=batches, chosen=picks, label=classes)
    def copy(self, batch, chosen, label):
        """People go on working during a plain copy, so its library is ahead of all the rest."""
        self.actions_at_last_upset, copy = len(self.expected.actions), self.new_folder()
        shutil.copytree(self.state, copy, ignore=shutil.ignore_patterns("library"))
        self.teach(batch)
        if self.expected.decisions():
            self.relabel([chosen], label)
        shutil.copytree(self.state / "library", copy / "library")
        self.open(copy)

    @precondition(is_time_for_an_upset)
    @rule()
    def back_up(self):
        """A backup has an embedded log and SQLite, whatever it was made of."""
        self.actions_at_last_upset = len(self.expected.actions)
        back_up(LibraryConfig.of(self.values), backup := self.new_folder())
        for name in "bus", "library", "topic_prefix":
            self.values.pop(name, None)
        self.open(backup)

    def new_folder(self):
        return self.folder / f"state {next(self.numbers)}"

    def learn(self):
        """Start a learner from its checkpoint, and stop it at the end of the log."""
        self.bus.publish(Topic.SAMPLES, [support.END])
        config = LearnerConfig.of(support.TINY | self.values)
        service.learn(config, threading.Event(), until_end=True)
        self.api.poll()

    @invariant()
    def the_library_is_as_asked(self):
        expected, rows = self.expected, self.library.page(retired=True, limit=999)
        assert labels(self.library) == expected.labels()
        assert self.library.counts() == expected.counts()
        assert self.library.names().aliases() == expected.aliases()
        kept = [*self.library.scan(), *(row for row, _ in rows)]
        assert {row.id: (row.retired, row.confirmed) for row in kept} == {
            name: (photo.retired, photo.confirmed) for name, photo in expected.decisions().items()
        }
        assert self.api.get("/status").json()["review_waiting"] == len(expected.waiting())

    def teardown(self):
        with self.running:
            if not sys.exc_info()[0] and self.expected.actions:
                self.look("bob")
                self.learn()
                self.check_the_model()
                self.check_the_export()
        shutil.rmtree(self.folder)

    def check_the_model(self):
        """The head is that of a learner which was taught only what is left, and only once."""
        asked, api = self.expected.labels(), self.api
        trained = [row.id for row in self.library.scan() if row.split is Split.TRAIN]
        counts = {entry["name"]: entry["samples_seen"] for entry in api.get("/classes").json()}
        assert counts == Counter(asked[name] for name in trained)
        assert api.get("/status").json()["samples"] == len(asked)
        served = api.context.models.snapshot
        assert {*(served.model.classes if served else ())} == {*counts}
        saved = Checkpoints(self.state).load()
        learner = support.learner(**FROZEN).restore(saved.learner, saved.held_out)
        assert learner.known.aliases == self.expected.aliases()
        if trained and "max_features" not in self.values:
            samples = (Sample(name, image(name), asked[name], Split.TRAIN) for name in trained)
            plain = support.learner((sample.record() for sample in samples), **FROZEN)
            heads = [
                each.method.predictor({label: each.known.rows[label] for label in counts})[:2]
                for each in (learner, plain)
            ]
            torch.testing.assert_close(*heads, rtol=1e-3, atol=1e-3)

    def check_the_export(self):
        if asked := self.expected.labels():
            export_samples(self.library, folder := self.folder / "export")
            with (folder / "labels.csv").open(encoding="utf-8-sig") as file:
                exported = {
                    row["onstream_id"]: (row["label"], (folder / row["path"]).read_bytes())
                    for row in csv.DictReader(file)
                }
            assert exported == {name: (label, image(name)) for name, label in asked.items()}


kafka, postgres = pytest.mark.kafka, pytest.mark.postgres


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """On a busy machine, a request would otherwise go on before it has read all of the log."""
    monkeypatch.setattr(queue, "CATCH_UP_FOR", 60)
    monkeypatch.setattr(following, "TURN_SECONDS", 60)


@pytest.mark.parametrize(
    "place",
    [
        pytest.param("embedded log and SQLite", marks=pytest.mark.slow),
        pytest.param("Kafka", marks=kafka),
        pytest.param("PostgreSQL", marks=postgres),
        pytest.param("Kafka and PostgreSQL", marks=[kafka, postgres]),
    ],
    indirect=True,
)
def test_the_library_the_counts_the_export_and_the_head_are_as_asked(place, tmp_path, request):
    sequences = request.config.getoption("--sequences")
    run_state_machine_as_test(
        lambda: People(place, tmp_path),
        settings=settings(
            max_examples=sequences,
            stateful_step_count=30,
            phases=[Phase.generate],
            suppress_health_check=[*HealthCheck],
        ),
    )
