"""Runs the commands and the Python of the README and the guides, each page from top to bottom.

The Hub's cache holds a tiny backbone and a tiny CIFAR-10 under their real names. The only change
to a command is that it gets the addresses of the test's own servers.
"""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import manual
import support
import videos
from commands import wait_for
from local_kafka import free_ports
from onstream.cli.main import cli
from onstream_core.wire.messages import Topic
from onstream_producer.readers.downloads import DOWNLOADS
from terminals import Terminals

DEMO = "onstream/supervision/test_up.py::test_the_demo_learns_its_bundled_images_and_answers_others"
# Commands that would change this machine or take hours, each with a test that does the same in a
# scratch folder or on less data.
NOT_RUN = {
    r"pip install \.": (
        "deploy/test_stack.py::test_the_stack_predicts_and_serves_its_page_from_the_built_package"
    ),
    r"make demo": DEMO,
    r"make (test|figures)": None,  # the tests themselves, and the benchmarks
}
# This needs root and systemd. test_slim.py installs the package, and a test below checks the rest.
SMALL_BOX = next(manual.blocks(manual.PAGES["docs/small-box.md"]))
NOT_COMMANDS = {"", "csv", "json", "nginx", "toml"}
MARKS = {"kafka": pytest.mark.kafka, "mqtt": pytest.mark.mqtt, "rtsp": pytest.mark.stack}
PHOTOS = 12  # of each class


def is_listed(command, patterns=NOT_RUN):
    return any(re.fullmatch(each, manual.without_comment(command), re.DOTALL) for each in patterns)


def steps(page):
    """The language and the code of all that is run."""
    for block in manual.blocks(page):
        if block.language == "python":
            yield "python", block.code
        elif block.language == "sh" and block != SMALL_BOX and not block.needs_docker_or_a_gpu:
            yield from (("sh", command) for command in block.commands if not is_listed(command))


def faults(page):
    """What keeps any of a page's commands from being run."""
    for block in manual.blocks(page):
        has_commands = re.search(r"^\W*(onstream|curl|make|pip|docker) ", block.code, re.MULTILINE)
        if block.language not in {"sh", "python"} and (
            has_commands or block.language not in NOT_COMMANDS
        ):
            yield f"mark it as sh or python: {block.code}"
    for language, code in steps(page):
        yield from (manual.hazards if language == "sh" else manual.other_addresses)(code)


STEPS = {name: found for name, page in manual.PAGES.items() if (found := [*steps(page)])}
SERVERS = {name: manual.servers_in(" ".join(code for _, code in STEPS[name])) for name in STEPS}


@pytest.mark.parametrize("name", manual.PAGES)
def test_each_block_is_run_or_says_that_it_needs_docker_or_a_gpu(name):
    assert [*faults(manual.PAGES[name])] == []


@pytest.mark.parametrize(
    ("introduction", "language", "code", "is_run", "has_faults"),
    [
        ("Type:", "sh", "onstream models", True, False),
        ("Without Docker:", "sh", "onstream models", True, False),
        ("With Docker:", "sh", "docker compose up", False, False),
        ("Type:", "sh", "onstream up --device cuda    # needs a GPU", False, False),
        ("Type:", "sh", "docker compose up", True, True),
        ("Type:", "sh", "mkdir new && pip install timm", True, True),
        ("Type:", "sh", "onstream backup /backups/monday", True, True),
        ("Type:", "sh", "curl http://127.0.0.1:3000", True, True),
        ("Type:", "sh", "kcat -L -b broker:9092", True, True),
        ("Type:", "bash", "onstream models", False, True),
        ("Type:", "", "$ onstream models", False, True),
    ],
)
def test_a_new_block_is_run_excused_or_refused(introduction, language, code, is_run, has_faults):
    page = f"# New\n\n{introduction}\n\n```{language}\n{code}\n```\n"
    assert (any(steps(page)), any(faults(page))) == (is_run, has_faults)


@pytest.mark.parametrize("pattern", NOT_RUN)
def test_a_command_that_is_not_run_is_still_shown_and_has_its_test(pattern):
    blocks = (block for page in manual.PAGES.values() for block in manual.blocks(page))
    lines = (line for block in blocks for line in block.code.splitlines())
    assert any(is_listed(line, [pattern]) for line in lines), "take it out of NOT_RUN"
    if NOT_RUN[pattern]:
        file, test = NOT_RUN[pattern].split("::")
        assert f"def {test}(" in (support.ROOT / "tests" / file).read_text(encoding="utf-8")


@pytest.mark.parametrize(("target", "program"), [("demo", "onstream demo"), ("test", "pytest")])
def test_the_readme_s_targets_install_and_then_run(target, program):
    make = "make", "--dry-run", "--always-make", "--no-print-directory", target
    *_, install, _, last = subprocess.check_output(make, cwd=support.ROOT, text=True).splitlines()
    assert install.startswith(".venv/bin/pip install -e")
    assert last.startswith(f".venv/bin/{program}")


def test_the_small_box_s_commands_fit_its_unit(tmp_path):
    typed = [manual.without_comment(command) for command in SMALL_BOX.commands]
    venv, pip, useradd, install, cat, cp, systemctl, journalctl = map(str.split, typed)
    file = support.ROOT / cp[1]
    unit = dict(re.findall(r"^(\w+)=-?(.*)", file.read_text(encoding="utf-8"), re.MULTILINE))
    program, *args = shlex.split(unit["ExecStart"].replace(unit["WorkingDirectory"], str(tmp_path)))
    assert (pip[0], program) == (f"{venv[-1]}/bin/pip", f"{venv[-1]}/bin/onstream")
    assert all((support.ROOT / path).exists() for path in (pip[2], pip[4]))
    assert useradd[-2:] == [unit["WorkingDirectory"], unit["User"]]
    assert install[-1] == cat[2] == unit["EnvironmentFile"]
    assert systemctl[-1] == journalctl[-1] == file.stem
    variables = dict(word.split("=") for word in cat[4:-1])
    result = CliRunner().invoke(cli, [*args, "--print-config"], env=variables)
    assert tomllib.loads(result.stdout)["host"] == variables["ONSTREAM_HOST"]


@pytest.fixture(scope="module")
def hub(dinov2, tmp_path_factory):
    def snapshot(kind, repository):
        folder, commit = home / "hub" / "--".join([kind, *repository.split("/")]), "0" * 40
        (folder / "refs").mkdir(parents=True)
        (folder / "refs" / "main").write_text(commit)
        return folder / "snapshots" / commit

    home, cifar = tmp_path_factory.mktemp("hub"), DOWNLOADS["cifar10"]
    shutil.copytree(dinov2, snapshot("models", "facebook/dinov2-small"))
    data = support.write_colours(snapshot("datasets", cifar.repository) / cifar.folder)
    for split in "train", "test":
        (data / f"{split}-0.parquet").rename(data / f"{split}-00000-of-00001.parquet")
    return home


def write(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize((96, 96), Image.Resampling.NEAREST).save(path, quality=95)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """What the pages take their reader to have. The photos are too large for preset `cpu`."""
    monkeypatch.chdir(tmp_path)
    for name, colour in ("cat", "red"), ("dog", "blue"):
        write(f"{name}.jpg", support.pixels(colour, 99))
        for n in range(PHOTOS):
            write(f"photos/{name}/{n}.jpg", support.pixels(colour, n))
    (good,) = re.findall(r"about (\d+) photos of good parts", manual.PAGES["docs/inspection.md"])
    for n in range(int(good)):
        write(f"parts/good/{n}.jpg", support.pixels("green", n, 32))
    scratched = support.pixels("green", 99, 32)
    scratched[:8, 24:] = support.COLOURS["red"]
    write("scratched.jpg", scratched)
    write("part.jpg", scratched)
    shutil.copytree(support.ROOT / "examples", "examples")


@pytest.fixture
def addresses(name, request, tmp_path):
    found = {}
    if "kafka" in SERVERS[name]:
        found["kafka"] = request.getfixturevalue("kafka").address()
    if "mqtt" in SERVERS[name]:
        found["mqtt"] = request.getfixturevalue("mosquitto").url.removeprefix("mqtt://")
    if "rtsp" in SERVERS[name]:
        video, (port,) = videos.write_colours(tmp_path / "yard.mp4", "red", "blue"), free_ports(1)
        camera = videos.rtsp_camera(video, port, "admin:password")
        found["rtsp"] = f"127.0.0.1:{port}"
    yield found
    if "rtsp" in found:
        camera.end()


@pytest.fixture
def terminals(files, hub, addresses, tmp_path):
    # curl then fails on an HTTP error, and prints only the reply.
    (tmp_path / ".curlrc").write_text('fail-with-body\nsilent\nshow-error\nnoproxy = "*"\n')
    env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "CURL_HOME": str(tmp_path),
        "HF_HOME": str(hub),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "ONSTREAM_PORT": "0",
        "PET_STANDALONE": "1",  # torchrun takes a free port
    }
    terminals = Terminals(tmp_path, env, addresses)
    yield terminals
    terminals.close()


@pytest.mark.slow
@pytest.mark.processes
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[MARKS[s] for s in SERVERS[n] & {*MARKS}]) for n in STEPS]
)
def test_the_page_works_as_written(name, terminals, tiny_pretrained, request, capsys):
    python = {}
    for language, code in STEPS[name]:
        if language == "sh":
            terminals.type(code)
        else:
            exec(code, python)
            python["printed"] = capsys.readouterr().out.splitlines()
            assert {*re.findall(r"print\(.*\)  # (.*)", code)} <= {*python["printed"]}
    if check := PROMISES.get(name):
        check(terminals, python, request.getfixturevalue)
    terminals.ctrl_c()


# What each page's prose says of its commands. These are checked while its services still run.
PROMISES = {}


def promised_by(*names):
    return lambda check: PROMISES.update(dict.fromkeys(names, check))


def test_each_promise_belongs_to_a_page_that_is_run():
    assert PROMISES.keys() <= STEPS.keys()


def reply(terminals, part):
    return json.loads(terminals.output_of(part))


def label_of(terminals, file):
    return terminals.api.post("/predict", content=Path(file).read_bytes()).json()["label"]


@promised_by("README.md", "docs/photos.md")
def a_dropped_photo_is_learned(terminals, *_):
    assert "preset pretrained" in terminals.output_of("onstream up")
    assert "<title>" in terminals.api.get("/").text
    write("photos/frog/1.jpg", support.pixels("green"))
    wait_for(lambda: label_of(terminals, "photos/frog/1.jpg") == "frog")


@promised_by("docs/api.md")
def the_routes_and_the_learner_answer(terminals, python, _):
    assert reply(terminals, "/learn").keys() >= {"id", "action"}
    assert reply(terminals, "/predict")["label"] == "cat"
    row, column = np.unravel_index(python["heat"].argmax(), python["heat"].shape)
    assert (row < 2, column >= 6) == (True, True)  # of 8 × 8 patches
    assert "abnormal=True" in repr(python["inspector"].answer_one("scratched.jpg"))
    assert python["report"].to_dict()["classes"][0]["photos"] == PHOTOS
    assert python["metric"][0].get() > 0.9
    assert python["printed"] == ["1.0"]


@promised_by("docs/backup.md")
def the_backup_has_every_photo(terminals, *_):
    assert f"a backup of {2 * PHOTOS} samples" in terminals.output_of("backup monday")
    answer = CliRunner().invoke(cli, ["export", "--state=monday", "--samples=restored"])
    assert (answer.exit_code, len([*Path("restored").glob("*/*.jpg")])) == (0, 2 * PHOTOS)


@promised_by("docs/cameras.md")
def the_camera_is_a_sensor(terminals, *_):
    (sensor,) = wait_for(lambda: terminals.get("/sensors"))
    assert sensor["name"] == sensor["camera"] == "127.0.0.1"


@promised_by("docs/export.md")
def both_models_know_the_cat(terminals, python, _):
    assert re.search(r"cat\.jpg +cat +\d+% +(sure|unsure|unknown)", terminals.output_of("predict"))
    assert python["printed"] == ["cat"]


@promised_by("docs/home-assistant.md")
def the_broker_hears_of_it(terminals, _, fixture):
    broker = fixture("mosquitto")
    wait_for(lambda: b"online" in broker.payloads("onstream/status"))
    wait_for(lambda: any(topic.startswith("homeassistant/") for topic, _ in broker.heard))


@promised_by("docs/inspection.md")
def the_scratch_is_abnormal(terminals, *_):
    answer = reply(terminals, "/predict")
    assert (answer["abnormal"], np.ndim(answer["map"])) == (True, 2)
    assert re.search(r"part\.jpg .* abnormal", terminals.output_of("onstream predict"))
    assert "good" in terminals.output_of("onstream report")
    assert reply(terminals, "-X PUT")["max_miss"] == 0.05


@promised_by("docs/library.md")
def only_the_relabelled_cat_is_left(terminals, *_):
    assert reply(terminals, "wait=true")["outcome"] == "learned"
    assert '"order-17"' in terminals.output_of("/samples?label=cat")
    assert reply(terminals, "/undo")["restored"] == PHOTOS
    rows = csv.DictReader(Path("exported/labels.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [(row["onstream_id"], row["label"]) for row in rows] == [("order-17", "cat")]


@promised_by("docs/operations.md")
def kcat_teaches_and_asks(terminals, _, fixture):
    def learned():
        return {entry["name"]: entry["samples_seen"] for entry in terminals.get("/classes")}

    wait_for(lambda: "cat" in learned() and len(learned()) > 1)
    wait_for(lambda: terminals.get("/feedback")["join_alive"])
    with support.bus_at({"bus": fixture("kafka").url()}) as bus:
        wait_for(lambda: len(support.read_all(bus, Topic.PREDICTIONS)) >= PHOTOS)
        assert {r.headers["camera"] for r in support.read_all(bus, Topic.PREDICTIONS)} == {b"door"}


@promised_by("docs/pretrained.md")
def the_fine_tuned_model_answers(terminals, *_):
    assert "preset fine-tuned" in terminals.output_of("onstream up")
    assert label_of(terminals, "cat.jpg") == "cat"


@promised_by("docs/production.md")
def the_late_label_scores_and_teaches(terminals, *_):
    assert reply(terminals, "/predict")["id"] == "order-17"
    wait_for(lambda: terminals.get("/feedback")["right"] == 1)
    wait_for(lambda: terminals.api.get("/samples/order-17").json().get("label") == "cat")


@promised_by("docs/review.md")
def the_photo_is_listed_and_taught(terminals, *_):
    assert reply(terminals, "/predict")["verdict"] in ("sure", "unsure", "unknown")
    assert [photo["id"] for photo in reply(terminals, "/review")] == ["photo-1"]
    assert re.search(r"cat.*dog", terminals.output_of("onstream report"), re.DOTALL)
    wait_for(lambda: terminals.api.get("/samples/photo-1").json().get("label") == "cat")


@promised_by("docs/sensors.md")
def the_door_replaces_the_camera_s_own_sensor(terminals, *_):
    (door,) = reply(terminals, "curl http://127.0.0.1:8000/sensors")
    assert (door["name"], door["classifier"], door["hold_seconds"]) == ("door", "doors", 5)
    wait_for(lambda: terminals.get("/sensors/door")["frame"])


@promised_by("docs/research/experiments.md")
def the_experiments_write_their_results(terminals, *_):
    written = {path.name for path in Path("runs/first-comparison").iterdir()}
    assert written >= {"table.md", "table.tex", "table.csv"}
    assert written >= {"accuracy.png", "knowledge.png", "arrivals.png"}
    assert Path("runs/first-comparison/periodic/er/seed-1/result.json").exists()
    assert "ucl-figure2b" in terminals.output_of("# lists the recipes")
    assert "TFLOPs" in terminals.output_of("--dry-run")
    assert "keeps the contract" in terminals.output_of("python examples/er_ace.py")
    assert json.loads(Path("runs/ace/result.json").read_text())["config"]["replay_weight"] == 2
