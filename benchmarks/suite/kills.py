"""Kill the API, the learner and the join while several clients write, and look for lost work.

The services are the real commands. They are forked from a process that has done their imports, so
that a restart is quick. Any fault is counted in the table, and then fails the benchmark.
"""

import io
import itertools
import multiprocessing
import os
import random
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
from PIL import Image

from harness import Bench, Table
from onstream.cli.main import main as run_command
from onstream_bench.live import Json, Service, wait_until
from onstream_core.library.history import MAX_ACTIONS
from onstream_core.library.reading import Library, open_library, require
from onstream_core.library.settings import LibraryConfig
from onstream_core.wire.records import Split

TABLES = ("kills",)
KILLS, WRITERS = 60, 4
LABELS = "ant", "bee", "cat", "dog"
SIDE = 8
SETTINGS = {
    "preset": "cpu",
    "device": "cpu",
    "method": "frozen",
    "image_size": SIDE,
    "checkpoint_every": 50,
    "publish_seconds": 0.5,
    "join_window_hours": 1 / 60,  # After this, a label that has no prediction is refused.
    "port": 0,
}
COMMANDS = {"API": "serve", "learner": "learn", "join": "join"}
PRELOADED = [
    *(f"onstream_{name}.service" for name in ("api", "learner", "join")),
    "onstream.cli.main",
    __name__,
    "torch._dynamo",  # torch imports it on first use, which takes most of a learner's start.
    "torch.onnx",
    "torch.utils.flop_counter",
]
WRITES_BETWEEN_KILLS = 10  # at least
LONGEST_GAP = 1.0  # seconds from the last of those to the next kill
PAUSE = 0.1  # seconds between one client's writes


def run_service(command: str, values: dict[str, Any], log: Path) -> None:
    for name in [name for name in os.environ if name.startswith("ONSTREAM_")]:
        del os.environ[name]
    os.environ |= {f"ONSTREAM_{name.upper()}": str(value) for name, value in values.items()}
    with log.open("a") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = ["onstream", command]
    run_command()


class Victim:
    """A service that is started again after each kill."""

    def __init__(self, command: str, values: dict[str, Any], log: Path) -> None:
        self._command, self._values, self.log = command, values, log
        self.start()

    def start(self) -> None:
        self.log.write_text("")
        arguments = self._command, self._values, self.log
        self.process = multiprocessing.Process(target=run_service, args=arguments)
        self.process.start()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def check(self) -> None:
        if not self.process.is_alive() or "Traceback" in self.log.read_text():
            sys.exit(f"`onstream {self._command}` failed by itself:\n{self.log.read_text()}")

    def has_started(self) -> bool:
        """Each command prints a line once it has."""
        return bool(self.log.read_text())

    def url(self) -> str | None:
        match = re.search(r"(http://[\d.:]+\d)\D", self.log.read_text())
        return match[1] if match else None


class Write(NamedTuple):
    kind: str
    action: str
    photo: str
    before: str | None  # the photo's label, or None if it is no sample
    after: str | None


class Client:
    """Writes to photos of its own, and so knows what each should be."""

    def __init__(self, name: str, api: Victim, http: httpx2.Client) -> None:
        self._name, self._api, self._http = name, api, http
        self._random, self._numbers = random.Random(name), itertools.count()
        self._latest: dict[str, Write] = {}  # by photo, for those that it may change again
        self._waiting: list[str] = []
        self.acknowledged: list[Write] = []
        self.given_up: list[Write] = []  # Each may have taken effect or not.
        self.sent_again = 0

    def run(self, stop: threading.Event) -> None:
        steps = [self.teach, self.relabel, self.remove, self.undo]
        steps += [self.label_in_the_queue, self.label_late, self.label_early]
        while not stop.wait(PAUSE):
            self._random.choices(steps, [3, 3, 1, 2, 2, 2, 1])[0]()

    def teach(self) -> None:
        photo, label = self._new_id(), self._random.choice(LABELS)
        query = {"id": photo, "label": label}
        self._write("teach", photo, label, "POST", "/learn", query, content=image_of(photo))

    def relabel(self) -> None:
        if last := self._choose(is_sample=True):
            label = self._random.choice([label for label in LABELS if label != last.after])
            path = f"/samples/{last.photo}"
            self._write("relabel", last.photo, label, "PUT", path, json={"label": label})

    def remove(self) -> None:
        if last := self._choose(is_sample=True):
            self._write("remove", last.photo, None, "DELETE", f"/samples/{last.photo}")
            self._latest.pop(last.photo, None)

    def undo(self) -> None:
        if last := self._choose(is_sample=False):
            self._write("undo", last.photo, last.before, "POST", f"/actions/{last.action}/undo")

    def label_in_the_queue(self) -> None:
        self._waiting.append(self._predict(self._new_id()))
        if len(self._waiting) > 5:
            self._send("GET", "/review", params={"reviewer": self._name, "limit": 2})
            self._label("queue label", self._waiting.pop(0), reviewer=self._name)

    def label_late(self) -> None:
        self._label("late label", self._predict(self._new_id()))

    def label_early(self) -> None:
        """Only the join can match a label that comes before its prediction."""
        self._label("early label", photo := self._new_id())
        self._predict(photo)

    def _label(self, kind: str, photo: str, **more: str) -> None:
        body = {"id": photo, "label": self._random.choice(LABELS)} | more
        reply = self._write(kind, photo, body["label"], "POST", "/feedback", json=body)
        if reply.get("outcome") == "queued":  # It is not known when the join gets to it.
            del self._latest[photo]

    def _predict(self, photo: str) -> str:
        while not self._send("POST", "/predict", params={"id": photo}, content=image_of(photo)):
            time.sleep(PAUSE)
        return photo

    def _write(
        self,
        kind: str,
        photo: str,
        after: str | None,
        verb: str,
        path: str,
        query: Json | None = None,
        **body: Any,
    ) -> Json:
        """Of the writes that get no reply, half are sent again, and half are given up."""
        last = self._latest.pop(photo, None)
        write = Write(kind, self._new_id(), photo, last.after if last else None, after)
        params = {"action": write.action} | (query or {})
        while not (reply := self._send(verb, path, params=params, **body)):
            if self._random.random() < 0.5:
                self.given_up.append(write)
                return {}
            self.sent_again += 1
        self.acknowledged.append(write)
        self._latest[photo] = write
        return dict(reply.json())

    def _send(self, verb: str, path: str, **request: Any) -> httpx2.Response | None:
        """None if the API died during the request, or said to try again."""
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            try:
                if url := self._api.url():
                    reply = self._http.request(verb, url + path, **request)
                    if not (reply.is_success or reply.status_code == 503):
                        sys.exit(f"{verb} {path} got {reply.status_code}: {reply.text}")
                    return reply if reply.is_success else None
            except httpx2.ConnectError:
                pass
            except httpx2.TransportError:
                return None
            time.sleep(PAUSE)
        sys.exit("the API did not come back")

    def _choose(self, *, is_sample: bool) -> Write | None:
        choices = [write for write in self._latest.values() if write.after or not is_sample]
        return self._random.choice(choices[-20:]) if choices else None

    def _new_id(self) -> str:
        return f"{self._name}-{next(self._numbers)}"


def image_of(photo: str) -> bytes:
    file, pixels = io.BytesIO(), random.Random(photo).randbytes(3 * SIDE * SIDE)
    Image.frombytes("RGB", (SIDE, SIDE), pixels).save(file, "PNG")
    return file.getvalue()


def kill_during_writes(victims: dict[str, Victim], clients: list[Client]) -> None:
    chance, stop = random.Random(0), threading.Event()
    with ThreadPoolExecutor(len(clients)) as pool:
        running = [pool.submit(client.run, stop) for client in clients]

        def acknowledged() -> int:
            for victim in victims.values():
                victim.check()
            for client in running:
                if client.done():
                    client.result()
            return sum(len(client.acknowledged) for client in clients)

        def is_due(victim: Victim, before: int, *, may_be_starting: bool) -> bool:
            has_written = acknowledged() >= before + WRITES_BETWEEN_KILLS
            return has_written and (may_be_starting or victim.has_started())

        try:
            for number in range(1, KILLS + 1):
                before, victim = acknowledged(), chance.choice([*victims.values()])
                wait_until(partial(is_due, victim, before, may_be_starting=number % 4 == 0))
                time.sleep(chance.uniform(0, LONGEST_GAP))
                victim.check()
                victim.kill()
                victim.start()
        finally:
            stop.set()
        for client in running:
            client.result()


def settled_actions(api: Service) -> dict[str, Json]:
    """The history, once the learner and the join have dealt with all of it."""
    found: dict[str, Json] = {}

    def is_settled() -> bool:
        page = api.get("/actions", limit=500)
        while page:
            found.update((action["id"], action) for action in page)
            page = api.get("/actions", limit=500, after=page[-1]["id"])
        time.sleep(2)
        is_done = all(action["state"] != "queued" for action in found.values())
        return is_done and api.get("/status")["lag"] == 0

    wait_until(is_settled)
    if len(found) >= MAX_ACTIONS:
        sys.exit("the history has forgotten its first actions: use fewer kills or writers")
    return found


def faults_in(
    clients: list[Client], actions: dict[str, Json], api: Service, library: Library
) -> list[str]:
    faults, samples = [], {sample.id: sample for sample in library.scan()}
    allowed: dict[str, set[str | None]] = {}  # each photo's labels
    for client in clients:
        for write in client.acknowledged:
            action = actions.get(write.action, {})
            is_refused = action.get("state") == "refused" and action["refused"]
            allowed[write.photo] = {write.before if is_refused else write.after}
            if is_refused and not write.kind.endswith(" label"):
                faults.append(f"{write} was refused: {action['refused']}")
            elif not (is_refused or action.get("photos") == 1):
                faults.append(f"{write} has the action {action}")
        allowed |= {write.photo: {write.before, write.after} for write in client.given_up}
    for photo in allowed.keys() | samples.keys():
        sample, labels = samples.get(photo), allowed.get(photo, {None})
        if (label := sample.label if sample else None) not in labels:
            faults.append(f"{photo} is labelled {label}, and not {labels}")
        if sample and library.image(sample) != image_of(photo):
            faults.append(f"{photo} has another image")
    trained = Counter(sample.label for sample in samples.values() if sample.split is Split.TRAIN)
    learned = {entry["name"]: entry["samples_seen"] for entry in api.get("/classes")}
    if learned != trained:
        faults.append(f"the learner counts {learned}, and the library {dict(trained)}")
    return faults


def measure(bench: Bench) -> Iterator[Table]:
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(PRELOADED)
    values = SETTINGS | {"state": str(bench.new_state())}
    with ExitStack() as stack:
        victims = {}
        for name, command in COMMANDS.items():
            victims[name] = Victim(command, values, bench.scratch / f"{command}.log")
            stack.callback(victims[name].kill)
        http = stack.enter_context(httpx2.Client(timeout=60, trust_env=False))
        clients = [Client(f"client{n}", victims["API"], http) for n in range(WRITERS)]
        for _ in range(10):  # so that there is a model to ask
            clients[0].teach()
        kill_during_writes(victims, clients)

        def is_ready() -> bool:
            with suppress(httpx2.TransportError):
                url = victims["API"].url()
                return bool(url and http.get(f"{url}/readyz").is_success)
            return False

        wait_until(is_ready)
        http.base_url = httpx2.URL(str(victims["API"].url()))
        actions = settled_actions(api := Service(http, victims["API"].process.pid or 0))
        faults = faults_in(clients, actions, api, require(open_library(LibraryConfig.of(values))))
        for victim in victims.values():
            victim.check()
    writes = [write for client in clients for write in client.acknowledged]
    states = [actions.get(write.action, {}).get("state") for write in writes]
    cut_short = sum(client.sent_again + len(client.given_up) for client in clients)
    header = "Kills", "Writes cut short", "Acknowledged", "Of those, refused", "Lost or wrong"
    counts = KILLS, cut_short, len(writes), states.count("refused"), len(faults)
    yield Table("kills", header, [[f"{count:,}" for count in counts]])
    if faults:
        sys.exit("\n".join(faults))
