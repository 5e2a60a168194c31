"""Bring the Compose stack up, check it, and take it down. `make smoke` runs this.

It has its own project name and ports, so it leaves alone a stack that is already running.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

COMPOSE = ["docker", "compose", "--project-name=onstream-smoke"]
PORTS = {"API_PORT": 28000, "PROMETHEUS_PORT": 29090, "GRAFANA_PORT": 23000, "KAFKA_PORT": 29092}
TIMEOUT = 120  # seconds for each check


def get(url: str, body: bytes | None = None) -> Any:
    request = Request(url, body, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=10) as reply:
        return json.load(reply)


def predicts(api: str) -> bool:
    samples = get(f"{api}/samples")
    answer = samples and get(f"{api}/predict", json.dumps({"image": samples[0]["image"]}).encode())
    return bool(answer) and answer["label"] in get(f"{api}/status")["classes"]


def has_accuracy(prometheus: str) -> bool:
    return bool(get(f"{prometheus}/api/v1/query?query=onstream_accuracy")["data"]["result"])


def shows_dashboards(grafana: str) -> bool:
    """Whether the dashboards open with no login, and their data source has data."""
    for name in "learning", "review", "sensors", "operations":
        get(f"{grafana}/api/dashboards/uid/onstream-{name}")
    return has_accuracy(f"{grafana}/api/datasources/proxy/uid/prometheus")


def passes(check: Callable[[str], bool], url: str) -> bool:
    deadline, trouble = time.monotonic() + TIMEOUT, "no data"
    while time.monotonic() < deadline:
        try:
            if check(url):
                print(f"ok: {url} {check.__name__.replace('_', ' ')}")
                return True
        except OSError as error:
            trouble = str(error)
        time.sleep(1)
    print(f"FAILED: {url} {check.__name__.replace('_', ' ')}: {trouble}")
    return False


def compose(*args: str) -> bool:
    environment = os.environ | {name: str(port) for name, port in PORTS.items()}
    environment |= {"ONSTREAM_DATA": "demo", "ONSTREAM_PRESET": "demo", "ONSTREAM_RATE": "20"}
    return not subprocess.call([*COMPOSE, *args], cwd=Path(__file__).parents[1], env=environment)


def main() -> int:
    checks = {
        "API_PORT": predicts,
        "PROMETHEUS_PORT": has_accuracy,
        "GRAFANA_PORT": shows_dashboards,
    }
    if not (shutil.which("docker") and compose("ps")):
        print("make smoke needs a running Docker engine, and its Compose plugin")
        return 2
    try:
        if compose("up", "--detach", "--wait") and all(
            passes(check, f"http://127.0.0.1:{PORTS[port]}") for port, check in checks.items()
        ):
            return 0
        compose("logs", "--tail=30")
        return 1
    finally:
        compose("down", "--volumes", "--rmi=local")


if __name__ == "__main__":
    sys.exit(main())
