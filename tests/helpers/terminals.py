"""Types a page's commands as its reader would, with a terminal for each service."""

import re
import subprocess

import manual
from commands import Command, status, wait_for

# What each command that keeps running prints once it has started.
STARTED = {
    "up": "In another terminal",
    "serve": "onstream is at",
    "learn": "Learning with",
    "join": "Joining labels",
    "produce": "Data: ",
}


class Terminals:
    def __init__(self, folder, env, addresses):
        self.folder, self.api = folder, None
        self._env, self._addresses = env, addresses
        self._typed, self._services = {}, {}

    def type(self, command):
        line = command
        assert not manual.hazards(command)
        for server in manual.servers_in(command):
            assert server in self._addresses, f"nothing has started the {server} for: {command}"
            line = re.sub(manual.ADDRESSES[server], self._addresses[server], line)
        shell = "bash", "-e", "-o", "pipefail", "-c"
        if line.startswith("export "):
            listed = subprocess.check_output([*shell, f"{line}\nenv -0"], env=self._env, text=True)
            self._env = dict(entry.split("=", 1) for entry in listed.split("\0")[:-1])
            return
        process = Command(self.folder, len(self._typed), line, program=shell, env=self._env)
        self._typed[process] = command
        if service := re.match(rf"onstream ({'|'.join(STARTED)})\b", command):
            self._services[process] = service[1]
            process.printed(STARTED[service[1]])
            if service[1] in ("up", "serve"):
                self._open_the_page(process, command)
        else:
            assert process.finish() == 0, f"{command}\n{process.output}"
        if "/predict?id=" in command:  # It is recorded sooner than a reader types the next line.
            wait_for(lambda: status(self.api)["review_waiting"])
        for path in re.findall(r"# writes (\S+)", command):
            assert (self.folder / path).exists()

    def output_of(self, part):
        """What the first command that has `part` has printed."""
        return next(process.output for process, typed in self._typed.items() if part in typed)

    def get(self, route):
        return self.api.get(route).raise_for_status().json()

    def ctrl_c(self):
        for process, service in reversed(self._services.items()):
            assert process.poll() is None, process.output
            process.ctrl_c()
            assert process.finish() == (130 if service == "produce" else 0), process.output

    def close(self):
        for process in self._typed:
            process.end()

    def _open_the_page(self, process, command):
        """A reader goes on once the page shows the photos learned, or the camera's picture."""
        self.api = process.client()
        self._addresses["api"] = self.api.base_url.netloc.decode()
        if "--data" in command:
            photos = len([*(self.folder / re.search(r"--data (\S+)", command)[1]).rglob("*.jpg")])
            wait_for(lambda: status(self.api)["samples"] == photos and self._serves_all())
        if "ONSTREAM_CAMERA" in self._env:
            wait_for(lambda: any(camera["image"] for camera in self.get("/cameras")))

    def _serves_all(self):
        now = status(self.api)
        served = [model["samples_seen"] for model in self.get("/models") if model["serving"]]
        return not now["lag"] and served == [now["samples_seen"]]
