import mimetypes
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin

import pytest

import support
from api_client import Api
from commands import TIMEOUT, options, wait_for


@pytest.mark.parametrize("page", ["/", "/docs"])
def test_a_page_links_only_to_its_own_files_by_relative_urls(api, page):
    urls = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", api.get(page).text)
    urls = [url for url in urls if not re.fullmatch(r"#/[a-z]+", url)]  # the page's own views
    assert len(urls) >= 4
    for url in urls:
        assert re.fullmatch(r"\w[\w./-]+", url)
        assert api.get(url).is_success


def test_no_redirect_leads_out_of_a_proxy_s_prefix(api):
    location = api.get("/docs/", follow_redirects=False).headers["location"]
    assert urljoin("https://desk/prefix/docs/", location) == "https://desk/prefix/docs"
    for path in "/status/", "/page", "/swagger", "/classifiers/default/status/":
        assert api.get(path, follow_redirects=False).status_code == 404


def test_the_page_s_files_keep_their_types_whatever_the_system_calls_them(bus, storage):
    types = {"main.js": "text/javascript", "style.css": "text/css", "icon.svg": "image/svg+xml"}
    for name in types:
        mimetypes.add_type("text/plain", Path(name).suffix)
    api = Api(bus, storage)
    for name, expected in types.items():
        assert api.get(f"/page/{name}").headers["content-type"].startswith(expected)


def test_the_routes_are_documented(api):
    paths = api.get("/openapi.json").json()["paths"]
    routes = {"/predict", "/learn", "/status", "/classes", "/metrics", "/healthz", "/readyz"}
    assert set(paths) >= routes | {"/history", "/samples", "/feedback", "/models"}
    assert "multipart/form-data" in paths["/predict"]["post"]["requestBody"]["content"]


@pytest.mark.kafka
@pytest.mark.processes
def test_schemathesis_finds_no_server_error(learn, start, place, tmp_path):
    learn(support.stream())
    services = [start(name, *options(support.OFTEN | place)) for name in ("learn", "join")]
    serve = start("serve", "--port=0", *options(place))
    api = serve.client()
    wait_for(lambda: api.get("/readyz").is_success)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{api.base_url}/openapi.json",
    ]
    checks = ["--checks=not_a_server_error", "--seed=1", "--max-examples=15", "--no-color"]
    phases = "--phases=examples,coverage,fuzzing"
    command.append("--exclude-path=/predictions")  # Its reply never ends.
    command.append(f"--request-timeout={TIMEOUT}")  # With `wait=true`, a reply may rightly be slow.
    run = subprocess.run([*command, *checks, phases], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]
    wait_for(lambda: api.get("/status").json()["lag"] == 0)
    assert [service.poll() for service in services] == [None, None]
    assert "Traceback" not in serve.output
