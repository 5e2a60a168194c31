"""Where states go: a real Mosquitto, the real Home Assistant, and a receiver of webhooks."""

import getpass
import json
import queue
import shutil
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from commands import Command, wait_for
from local_kafka import free_ports

HOME_ASSISTANT = Path(__file__).parents[2] / ".home-assistant" / "bin" / "python"
USER, PASSWORD = "onstream", "hunter2/@"


class Mosquitto:
    """It takes anyone at `port`, and one login over TLS at `tls_port`. A restart empties it."""

    def __init__(self, folder):
        self.port, self.tls_port = free_ports(2)
        self.url, self.ca_file, self._folder = (
            f"mqtt://127.0.0.1:{self.port}",
            folder / "ca",
            folder,
        )
        (authority := trustme.CA()).cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            folder / "key"
        )
        subprocess.run(
            ["mosquitto_passwd", "-c", "-b", folder / "users", USER, PASSWORD], check=True
        )
        (folder / "mosquitto.conf").write_text(
            f"per_listener_settings true\nuser {getpass.getuser()}\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n"
            f"listener {self.tls_port} 127.0.0.1\npassword_file {folder}/users\n"
            f"certfile {folder}/key\nkeyfile {folder}/key\n"
        )
        self.process, self._listener = None, None
        self.heard = []  # the topic and payload of each message, oldest first

    def __enter__(self):
        program = [shutil.which("mosquitto") or "/usr/sbin/mosquitto"]
        self.process = Command(self._folder, "mosquitto", "-c", "mosquitto.conf", program=program)
        wait_for(self._answers)
        self._listener = self._subscribe(self.heard)
        return self

    def __exit__(self, *_):
        self.process.end()
        self._listener.loop_stop()

    def restart(self):
        self.__exit__()
        self.heard.clear()
        self.__enter__()

    def payloads(self, topic):
        return [payload for its_topic, payload in self.heard if its_topic == topic]

    def retained(self):
        """What a new subscriber gets."""
        client = self._subscribe(found := [])
        client.publish("end", b"")
        wait_for(lambda: "end" in (topic for topic, _ in found))
        client.disconnect()
        client.loop_stop()
        return {topic: payload for topic, payload in found if topic != "end"}

    def publish(self, topic, payload):
        self._listener.publish(topic, payload)

    def _subscribe(self, heard):
        client, subscribed = Client(CallbackAPIVersion.VERSION2), queue.Queue()
        client.on_message = lambda *a: heard.append((a[2].topic, a[2].payload))
        client.on_subscribe = lambda *_: subscribed.put(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        subscribed.get(timeout=30)
        return client

    def _answers(self):
        assert self.process.poll() is None, self.process.output
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


class HomeAssistant(Command):
    def __init__(self, folder, broker):
        program = HOME_ASSISTANT, "-I", Path(__file__).with_name("run_home_assistant.py")
        super().__init__(folder, "assistant", folder, broker.port, *free_ports(1), program=program)

    def entities(self):
        """Each one's state and attributes, by id."""
        assert self.poll() is None, self.output
        changes = (line for line in self.output.split("\n")[:-1] if line.startswith("["))
        return {name: now for name, now in dict(map(json.loads, changes)).items() if now}

    def state(self, entity):
        return self.entities().get(entity, {}).get("state")


class Receiver(ThreadingHTTPServer):
    """Replies with its `status`. While that is None, it keeps the sender waiting."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.status = f"http://127.0.0.1:{self.server_port}/hook", 204
        self.tried, self.taken = [], []  # the headers and body of each request
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def changes(self):
        return [json.loads(body) for _, body in self.taken]

    def __exit__(self, *_):
        self.status = self.status or 503
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = self.headers, self.rfile.read(int(self.headers["content-length"]))
        self.server.tried.append(request)
        if (status := wait_for(lambda: self.server.status)) < 300:
            self.server.taken.append(request)
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
