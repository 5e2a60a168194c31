"""Runs onstream in a network namespace of its own, from which nothing can get out."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import support
from commands import TIMEOUT

pytestmark = [pytest.mark.slow, pytest.mark.processes]

UNSHARE = "unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
LOOPBACK_UP = "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
STRACE = "strace", "-f", "--seccomp-bpf", "--trace=connect,sendto,sendmsg,sendmmsg", "-o", "calls"
USE_A_SERVICE = """
import sys
from pathlib import Path
from commands import Command, status, wait_for

up = Command(Path.cwd(), "up", "up", "--port=0", "--preset=pretrained", *sys.argv[1:])
client = up.client()
wait_for(lambda: status(client)["model_version"] or up.poll() is not None)
client.post("/predict", content=Path("photo.png").read_bytes()).raise_for_status()
up.terminate()
assert up.finish() == 0
print(client.base_url.port)
"""
LOAD_A_MODEL = """
import onstream, onnxruntime
from onnx.parser import parse_model

text = '<ir_version: 8, opset_import: ["": 17]> negate (float[1] x) => (float[1] y) {y = Neg(x)}'
onnxruntime.InferenceSession(parse_model(text).SerializeToString())
"""


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir()
    return home


@pytest.fixture
def isolated(tmp_path, home):
    """Runs Python code, and returns its output. The addresses that it tried are in `calls`."""
    if missing := [name for name in ("unshare", "ip", "strace") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    # Nothing else is inherited: this process has telemetry off, and ONNX Runtime is quiet in CI.
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": paths, "HOME": str(home)}
    env["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix or ""

    def run(*command):
        command = *UNSHARE, *LOOPBACK_UP, *STRACE, *command
        return subprocess.run(
            command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=2 * TIMEOUT
        )

    if (trial := run("true")).returncode:
        pytest.skip(f"namespaces or tracing are not allowed here: {trial.stderr.strip()}")

    def run_python(code, *args):
        result = run(sys.executable, "-c", code, *args)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run_python


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def test_a_pretrained_service_tries_only_its_own_port_and_writes_no_identifier(
    isolated, tmp_path, home, vit, colours
):
    hub, commit = home / ".cache" / "huggingface", "a" * 40
    repository = hub / "hub" / "models--someone--backbone"
    shutil.copytree(vit, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    (tmp_path / "photo.png").write_bytes(support.png("blue", 0))
    before = files_in(home)

    port = isolated(USE_A_SERVICE, "--backbone=someone/backbone", f"--data={colours}")

    calls = (tmp_path / "calls").read_text()
    tried = set(re.findall(r'sa_family=AF_INET6?, \w+=htons\((\d+)\).*?"(.*?)"', calls))
    written = {(path.parent, path.suffix) for path in files_in(home) - before}
    assert (tried, written) == ({(port, "127.0.0.1")}, {(hub / "assets" / "onstream", ".onnx")})


def test_a_program_that_imports_onstream_first_writes_no_identifier(isolated, home):
    isolated(LOAD_A_MODEL)
    assert not files_in(home)


def test_onnxruntime_is_told_to_stop_if_it_was_imported_first(isolated):
    """Its queue does not show whether events are on, so this watches the call."""
    code = """
import onnxruntime
stop = onnxruntime.disable_telemetry_events
onnxruntime.disable_telemetry_events = lambda: (stop(), print("stopped"))
import onstream
"""
    assert isolated(code) == "stopped"


@pytest.mark.parametrize("order", ["onstream, {}", "{}, onstream"])
def test_a_download_does_not_describe_what_else_is_installed(isolated, order):
    imports = order.format("huggingface_hub.utils as hub")
    agent = isolated(f"import {imports}; print(hub.build_hf_headers()['user-agent'])")
    assert re.findall(r"(\w+)/", agent) == ["unknown", "hf_hub", "python"]
