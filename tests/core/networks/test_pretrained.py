"""Fetching a backbone with the Hub's real client, from a small local server."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants, hf_hub_download

from onstream_core.errors import SettingError
from onstream_core.networks.hub import CONFIG, PROCESSOR, WEIGHTS, locate

NAME = "someone/backbone"
TIMM_CONFIG = json.dumps({"pretrained_cfg": {"input_size": [3, 8, 8]}}).encode()


class FileHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision, name = self.path.split("/")[-2:]
        self.server.asked.add(name)
        content = self.server.files.get(name, b"")
        self.send_response(200 if content else 404)
        self.send_header("X-Repo-Commit", self.server.commit if revision == "main" else revision)
        self.send_header("ETag", hashlib.sha256(name.encode()).hexdigest())
        self.send_header("Content-Length", len(content))
        if not content:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.files = {CONFIG: b"{}", PROCESSOR: b"{}", WEIGHTS: b"weights"}
        server.asked, server.commit = set(), "a" * 40
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    locate.cache_clear()


def cache(hub, *names):
    for name in names:
        hf_hub_download(NAME, name)
    hub.asked.clear()


@pytest.mark.parametrize(
    "cached", [(), (CONFIG, WEIGHTS), (WEIGHTS,), (CONFIG, PROCESSOR, WEIGHTS)], ids=len
)
def test_only_the_missing_files_are_fetched_even_after_a_new_commit(hub, cached):
    cache(hub, *cached)
    hub.commit = "b" * 40
    assert {file.name: file.read_bytes() for file in locate(NAME).iterdir()} == hub.files
    assert hub.asked == hub.files.keys() - cached


def test_a_timm_model_needs_no_preprocessor_file(hub):
    hub.files = {CONFIG: TIMM_CONFIG, WEIGHTS: b"weights"}
    cache(hub, WEIGHTS)
    assert (locate(NAME) / CONFIG).read_bytes() == TIMM_CONFIG
    assert hub.asked == {CONFIG}


def test_offline_the_missing_file_is_named(hub, monkeypatch):
    cache(hub, CONFIG, WEIGHTS)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(SettingError, match=f"the download of {PROCESSOR} failed"):
        locate(NAME)


def test_a_model_that_is_not_for_images_is_refused_before_its_weights_are_fetched(hub):
    del hub.files[PROCESSOR]
    with pytest.raises(SettingError, match=f"has no {PROCESSOR}"):
        locate(NAME)
    assert WEIGHTS not in hub.asked
