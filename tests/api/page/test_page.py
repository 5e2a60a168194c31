"""What holds for the page as a whole."""

import re
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import support
from browser_user import upload

pytestmark = pytest.mark.page


@pytest.fixture
def proxy(system):
    """The URL of a reverse proxy that serves the API under /clf/, and nothing outside it."""

    class StripPrefix(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/clf/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with closing(HTTPConnection(urlsplit(system.url).netloc)) as api:
                api.request(self.command, self.path.removeprefix("/clf"), body, self.headers)
                reply = api.getresponse()
                self.send_response_only(reply.status)
                for header in reply.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply.read())
            return None

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), StripPrefix) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/clf/"
        server.shutdown()


def test_each_view_has_its_own_address(user):
    user.open("live")
    views = user.page.get_by_role("navigation", name="Views")
    for name in "Samples", "Classes", "History", "Models", "Teach":
        user.press(name, "link", within=views)
        user.page.reload()
        expect(user.page).to_have_title(f"{name} · onstream")
    user.page.go_back()
    expect(views.locator("[aria-current]")).to_have_text("Models")


def test_a_page_of_another_origin_cannot_teach(user, system):
    page = user.page
    page.goto(f"{system.url}/healthz".replace("127.0.0.1", "localhost"))
    post = """([url, bytes]) =>
        fetch(url, { method: "POST", mode: "no-cors", body: new Uint8Array(bytes) })
            .catch(() => {})"""
    with page.expect_response("**/learn?*") as reply:
        page.evaluate(post, [f"{system.url}/learn?label=other", list(support.png("red", 778))])
    assert reply.value.status == 403


def test_the_page_and_the_docs_work_behind_a_path_prefix_with_no_cdn(user, proxy):
    page, outside = user.page, []

    def block(route):
        outside.append(route.request.url)
        route.abort()

    page.route(lambda url: not url.startswith(proxy), block)
    page.goto(proxy)
    expect(page.locator("#newest button")).not_to_have_count(0)
    user.choose("Choose photos", upload(support.png("green", 999)))
    expect(page.locator("#guesses bdi").first).to_have_text("green")
    page.get_by_role("link", name="API").click()
    page.get_by_text("/healthz", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/healthz") as reply:
        page.get_by_role("button", name="Execute").click()
    assert (reply.value.url, reply.value.status, outside) == (f"{proxy}healthz", 200, [])


def test_the_page_follows_the_colour_scheme(user):
    user.open("live")
    page = user.page

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert brightness("dark") < 50 < 200 < brightness("light")
