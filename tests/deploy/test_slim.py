"""Installs the slim package outside the checkout, and uses it from an empty cache."""

import filecmp
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import onnxruntime
import pytest

import onstream
import videos
from commands import Command, status, wait_for
from onstream_core.installed import EXTRAS
from onstream_producer.readers.sources import open_data
from onstream_producer.settings import StreamSettings
from outlets import Mosquitto
from support import ROOT

pytestmark = pytest.mark.slim

MOST_BYTES = 600e6
TAUGHT, ASKED = 24, 5  # photos of each class
UV = sys.executable, "-m", "uv", "--quiet", "--system-certs"
NEEDS_TORCH = "this needs torch, which is not installed: pip install 'onstream-slim[torch]'"


class Slim:
    def __init__(self, folder):
        self.folder, self.environment = folder, folder / "environment"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "ONSTREAM"))}
        self.env["HF_HOME"] = str(folder / "cache")
        self.started = []

    def start(self, *args, program="onstream"):
        path, name = self.environment / "bin" / program, len(self.started)
        self.started.append(Command(self.folder, name, *args, program=[path], env=self.env))
        return self.started[-1]

    def run(self, *args, program="onstream", status=0):
        command = self.start(*args, program=program)
        assert command.finish() == status, command.output
        return command.output

    def answers(self, state):
        return json.loads(self.run("predict", "--state", state, "--json", "asked"))


@pytest.fixture(scope="module")
def slim(tmp_path_factory):
    """The wheel is built from the sdist, and is installed with the image's versions."""
    slim = Slim(folder := tmp_path_factory.mktemp("slim"))
    build = sys.executable, "-m", "uv", "build", "--quiet", "--no-build-isolation", "--out-dir"
    subprocess.run([*build, folder, f"--python={sys.executable}", ROOT / "deploy/slim"], check=True)
    subprocess.run([*UV, "venv", f"--python={sys.executable}", slim.environment], check=True)
    options = f"--python={slim.environment}", f"--constraints={ROOT / 'constraints.txt'}"
    install = *UV, "pip", "install", "--compile-bytecode", *options, *folder.glob("*.whl")
    subprocess.run(install, check=True, env=slim.env)
    yield slim
    for command in slim.started:
        command.end()


def photos_of_two_classes():
    """A clone has only the demo's small photos of clothes."""
    if (grocery := ROOT.parent / "shared/data/grocery/train").exists():
        return {
            n: [p.read_bytes() for p in sorted((grocery / n).iterdir())]
            for n in ("Banana", "Avocado")
        }
    data = open_data(StreamSettings(data="demo"))
    return {
        data.classes[row]: [data.image(int(n)) for n in data.train[data.labels[data.train] == row]]
        for row in (1, 8)
    }


@pytest.fixture(scope="module")
def classes(slim):
    for label, images in (photos := photos_of_two_classes()).items():
        for n, image in enumerate(images[: TAUGHT + ASKED]):
            folder = slim.folder / ("photos" if n < TAUGHT else "asked") / label
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{n}.jpg").write_bytes(image)
    return [*photos]


@pytest.fixture(scope="module")
def state(slim, classes):
    """What `up` leaves, once it has learned a watched folder, and answered a camera over MQTT."""
    folder, normal = slim.folder, classes[0]
    asked = sorted((folder / "asked" / normal).iterdir())
    video = videos.write_colours(folder / "yard.mp4", "red", "blue")
    (folder / "broker").mkdir()
    with Mosquitto(folder / "broker") as broker:
        sources = "--data=photos", "--watch", f"--camera={video}", "--loop", f"--mqtt={broker.url}"
        up = slim.start(
            "up", "--port=0", "--state=state", f"--normal={normal}", "--set=holdout=0", *sources
        )
        client = up.client()
        up.printed("preset pretrained")
        assert "<title>" in client.get("/").text

        def ask(under=""):
            return client.post(f"{under}/predict", content=asked[0].read_bytes()).json()

        wait_for(lambda: ask().get("samples_seen") == 2 * TAUGHT)
        assert ask()["label"] == normal
        assert "abnormality" in ask()
        wait_for(lambda: any(sensor["label"] for sensor in client.get("/sensors").json()))
        wait_for(lambda: any(topic.endswith("/state") for topic, _ in broker.heard))

        client.post("/classifiers", json={"name": "other"}).raise_for_status()
        taught = {"params": {"label": "new", "split": "train"}, "content": asked[0].read_bytes()}
        wait_for(lambda: client.post("/classifiers/other/learn", **taught).is_success)
        wait_for(lambda: ask("/classifiers/other").get("label") == "new")
        assert f"{2 * TAUGHT + 1} samples" in slim.run("backup", "--state=state", "backup")
        assert status(client)["learner_alive"]
        up.ctrl_c()
        assert up.finish() == 0
    return folder / "state"


def test_it_is_small_and_has_none_of_the_large_libraries(slim):
    assert sum(path.lstat().st_blocks for path in slim.environment.rglob("*")) * 512 <= MOST_BYTES
    code = f"import importlib.util as u; print([*filter(u.find_spec, {['numpy', *EXTRAS]})])"
    assert slim.run("-c", code, program="python") == "['numpy']\n"


def test_a_git_url_gives_the_same_files_as_the_wheel(slim, tmp_path):
    repository, target = tmp_path / "repository", tmp_path / "target"
    for name in "api", "core", "deploy/slim", "learner", "onstream", "producer":
        shutil.copytree(ROOT / name, repository / name, symlinks=True)
    shutil.copy(ROOT / ".gitignore", repository)
    git = "git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for args in ["init"], ["add", "."], ["commit", "--message=test"]:
        subprocess.run([*git, *args], check=True, capture_output=True)
    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"
    url = f"git+{repository.as_uri()}#subdirectory=deploy/slim"
    subprocess.run([*pip, "--no-compile", f"--target={target}", url], check=True)
    (packages,) = slim.environment.glob("lib/*/site-packages")
    with zipfile.ZipFile(*slim.folder.glob("*.whl")) as wheel:
        files = [name for name in wheel.namelist() if ".dist-info/" not in name]
    assert "onstream_api/page/index.html" in files
    assert filecmp.cmpfiles(target, packages, files, shallow=False)[0] == files


def test_the_links_take_nothing_from_the_whole_product_s_sdist(tmp_path):
    build = sys.executable, "-m", "hatchling", "build", "--target=sdist", f"--directory={tmp_path}"
    subprocess.run(build, cwd=ROOT, check=True)
    with tarfile.open(*tmp_path.iterdir()) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"onstream/learner.py", "producer/onstream_producer/service.py"} <= names


def test_the_commands_use_a_state_and_its_backup(slim, state):
    answers = slim.answers(state)
    assert len(answers) == 2 * ASKED
    assert sum(f"/{answer['label']}/" in answer["file"] for answer in answers) >= 2 * ASKED - 1
    assert [a["top"] for a in slim.answers("backup")] == [a["top"] for a in answers]
    rows = [f"{answer['file']},{answer['label']}\n" for answer in answers]
    (slim.folder / "labels.csv").write_text("".join(["file,label\n", *rows]))
    report = json.loads(slim.run("report", "--state", state, "--json", "--test=labels.csv"))
    assert report["accuracy"]["value"] == 1
    slim.run("export", "--state", state)
    outputs = onnxruntime.InferenceSession(slim.folder / "model.onnx").get_outputs()
    assert [output.name for output in outputs] == ["probabilities", "abnormality"]


def test_a_state_moves_to_the_whole_product_and_back(slim, state, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(slim.folder / "cache/hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(slim.folder / "cache/assets"))
    learner, answer = onstream.Learner.load(state), slim.answers(state)[0]
    chances = learner.predict_proba_one(photo := slim.folder / answer["file"])
    assert chances[answer["label"]] == pytest.approx(answer["confidence"], abs=1e-3)
    learner.learn_one(photo, "new")
    learner.save(slim.folder / "saved")
    code = (
        "import json, onstream; assert onstream.Learner().settings['preset'] == 'pretrained';"
        f"print(json.dumps(onstream.Learner.load('saved').predict_proba_one({str(photo)!r})))"
    )
    moved = json.loads(slim.run("-c", code, program="python").splitlines()[-1])
    assert moved == pytest.approx(learner.predict_proba_one(photo), abs=1e-3)


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("demo", "torch"),
        ("up --port=0 --state=new --preset=fine-tuned", "torch"),
        ("up --port=0 --state=state --fresh --set=precision=float32", "torch"),
        ("up --port=0 --state=state --relearn --preset=cpu", "torch"),
        ("up --port=0 --state=new --data=demo", "parquet"),
        ("up --port=0 --state=new --library=postgresql://127.0.0.1:1/none", "postgres"),
        ("join --bus=kafka://127.0.0.1:1", "kafka"),
    ],
)
def test_what_needs_more_says_what_to_install(slim, state, line, extra):
    before = sorted(state.rglob("*.safetensors"))
    *others, last = slim.run(*line.split(), status=2).splitlines()
    assert last.endswith(f"which is not installed: pip install 'onstream-slim[{extra}]'")
    assert all(other.startswith(("Starting the", "Joining labels")) for other in others)
    assert sorted(state.rglob("*.safetensors")) == before


def test_a_state_that_needs_torch_says_so_and_is_unharmed(slim):
    shutil.unpack_archive(ROOT / "tests/released/format-3.zip", state := slim.folder / "trained")

    def models():
        return {file: file.read_bytes() for file in state.rglob("*.safetensors")}

    before = models()
    assert NEEDS_TORCH in slim.run("up", "--port=0", "--state", state, status=2)
    serve = slim.start("serve", "--port=0", "--state", state)
    reply = serve.client().post("/predict", content=(state / "question.png").read_bytes())
    assert (reply.status_code, NEEDS_TORCH in reply.json()["detail"]) == (503, True)
    serve.ctrl_c()
    assert (serve.finish(), serve.output.count(NEEDS_TORCH)) == (0, 1)
    code = (
        "import onstream\n"
        "for use in lambda: onstream.Learner.load('trained'), lambda: onstream.Method:\n"
        "    try: use()\n"
        "    except onstream.OnstreamError as error: print(error)"
    )
    assert slim.run("-c", code, program="python").splitlines() == [NEEDS_TORCH] * 2
    assert models() == before
