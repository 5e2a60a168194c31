"""The Compose file's services as plain processes, for machines that have no Docker engine.

Commands, environments and configuration are the file's own. Only addresses and folders differ.
"""

import json
import math
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path

import httpx2

import broker
from commands import TIMEOUT, Command, wait_for
from local_kafka import free_ports
from support import ROOT

PLUGIN = ["docker", "compose", "version"]
PORTS = (19092, 9092, 9093, 8000, 9090)
NO_KEEP_ALIVE = httpx2.Limits(max_keepalive_connections=0)  # The servers are restarted.
FOR_DOWNLOADS = re.compile(r"HF_(?!HOME).*|SSL_CERT_.*|.*_CA_BUNDLE|(?i:https_proxy)")


def compose_config(*files, root=ROOT, **variables):
    plugin = shutil.which("docker") and not subprocess.run(PLUGIN, capture_output=True).returncode
    compose = PLUGIN[:2] if plugin else ["docker-compose"]
    names = [f"--file={name}" for name in ("docker-compose.yml", *files)]
    command = [*compose, *names, "config", "--format=json"]
    output = subprocess.check_output(command, cwd=root, env=os.environ | variables, text=True)
    return json.loads(output.replace("$$", "$"))["services"]


def instructions(keyword):
    text = (ROOT / "Dockerfile").read_text()
    return re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)


@cache
def build_image(folder):
    """Install what the Dockerfile copies into a new environment, and return its programs' folder.

    It borrows this environment's dependencies, but not its editable install of the checkout.
    """
    allowed = (ROOT / ".dockerignore").read_text().split()
    source, environment = folder / "source", folder / "environment"
    source.mkdir(parents=True)
    for line in instructions("COPY(?! --from)"):
        *names, target = shlex.split(line)
        for name in names:
            assert f"!{name}" in allowed
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, source / target)
            else:
                shutil.copy(ROOT / name, source / target)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "wheel", *offline, "--no-build-isolation", source], cwd=folder, check=True
    )
    venv.create(environment)
    python = f"--python={environment / 'bin' / 'python'}"
    subprocess.run([*pip, python, "install", *offline, *folder.glob("*.whl")], check=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    shutil.rmtree(source)
    return environment / "bin"


class Stack:
    """Like a Docker client behind a proxy, it gives each service HTTP_PROXY: a closed port."""

    def __init__(self, folders, **variables):
        self.folder, self.services = folders.mktemp("stack"), compose_config(**variables)
        self.programs = build_image(folders.getbasetemp() / "image")
        proxy, *ports = free_ports(1 + len(PORTS))
        self.ports = dict(zip(PORTS, ports, strict=True))
        self.api_url, self.prometheus_url = (
            f"http://127.0.0.1:{self.ports[n]}" for n in (8000, 9090)
        )
        self.api, self.prometheus = (
            httpx2.Client(base_url=url, timeout=TIMEOUT, trust_env=False, limits=NO_KEEP_ALIVE)
            for url in (self.api_url, self.prometheus_url)
        )
        self.bus = {"bus": f"kafka://127.0.0.1:{self.ports[9092]}"}
        self._inherited = {k: v for k, v in os.environ.items() if FOR_DOWNLOADS.fullmatch(k)} | {
            "PATH": f"{self.programs}:{os.environ['PATH']}",
            **dict.fromkeys(("HTTP_PROXY", "http_proxy"), f"http://127.0.0.1:{proxy}"),
        }
        self.running, self._starts = {}, 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for command in self.running.values():
            command.end()

    def start(self, name):
        service, self._starts = self.services[name], self._starts + 1
        environment = self._environment(name)
        args = [self._local(name, arg) for arg in service["command"] or []]
        if name == "kafka":
            program = self._broker(environment)
        elif name == "prometheus":
            self._configure_prometheus()
            program = ["prometheus", f"--web.listen-address=127.0.0.1:{self.ports[9090]}"]
        else:
            program = service["entrypoint"] or json.loads(*instructions("ENTRYPOINT"))
        log = f"{name}-{self._starts}"
        self.running[name] = Command(self.folder, log, *args, program=program, env=environment)

    def stop(self, name):
        """As Docker does. Returns the exit status."""
        self.running[name].terminate()
        return self.running.pop(name).finish()

    def healthy(self, name):
        for started in self.running.values():
            assert started.poll() is None, started.output
        _, *command = (self._local(name, arg) for arg in self.services[name]["healthcheck"]["test"])
        environment = self._environment(name)
        return not subprocess.run(command, env=environment, capture_output=True).returncode

    def up(self, *names):
        """Start these services, or else all but Grafana, and wait for their health checks."""
        names = names or ("kafka", "learner", "api", "join", "producer", "prometheus")
        for name in names:
            self.start(name)
        for name in sorted({*names} - {"kafka", "producer"}):
            wait_for(lambda name=name: self.healthy(name))

    def has_data(self, query, interval, classifier="default"):
        """Whether a dashboard's query gives a number, with its rates taken over `interval`."""
        query = query.replace("$__rate_interval", interval).replace("$classifier", classifier)
        reply = self.prometheus.get("/api/v1/query", params={"query": query}).raise_for_status()
        return any(math.isfinite(float(s["value"][1])) for s in reply.json()["data"]["result"])

    def _environment(self, name):
        given = self.services[name].get("environment", {})
        local = {key: self._local(name, value) for key, value in given.items()}
        for key in given.keys() & {"NO_PROXY", "no_proxy"}:  # Both hosts are 127.0.0.1 here.
            local[key] = "127.0.0.1" if {"api", "prometheus"} <= {*given[key].split(",")} else ""
        return self._inherited | local

    def _volume(self, mount):
        if mount["target"].startswith("/data-"):
            return Path(mount.get("source", self.folder / "empty"))
        return self.folder / mount["type"] / Path(mount["source"]).name

    def _local(self, name, text):
        hosts = r"(kafka|api|prometheus|localhost|127\.0\.0\.1|(?<=//))"
        text = re.sub(rf"{hosts}(?=:\d{{4}})|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(
            r"(?<=[:=])\d{4,5}\b", lambda port: str(self.ports.get(int(port[0]), port[0])), text
        )
        for mount in self.services[name].get("volumes", []):
            text = re.sub(
                rf"(^|(?<==)){re.escape(mount['target'])}", str(self._volume(mount)), text
            )
        return text

    def _broker(self, environment):
        """The image turns each KAFKA_A_B into the property a.b."""
        properties = {
            key.removeprefix("KAFKA_").lower().replace("_", "."): value
            for key, value in environment.items()
            if key.startswith("KAFKA_") and not key.endswith("_OPTS")
        }
        java, *arguments = broker.format_storage(
            self.folder, properties, environment["CLUSTER_ID"], ["--ignore-formatted"]
        )
        return [java, broker.QUICK_START, *arguments]

    def _configure_prometheus(self):
        (mount,) = (m for m in self.services["prometheus"]["volumes"] if m["type"] == "bind")
        self._volume(mount).mkdir(parents=True, exist_ok=True)
        for file in Path(mount["source"]).iterdir():
            (self._volume(mount) / file.name).write_text(self._local("api", file.read_text()))
