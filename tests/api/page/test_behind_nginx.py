"""The page behind a real nginx, at a name to which Chromium sends no Sec-Fetch-Site."""

import json
import re

import pytest
from playwright.sync_api import expect

import support
from browser_user import new_label, new_photo, upload
from local_nginx import documented, nginx

pytestmark = pytest.mark.page

FIELD = "A known or new label"
LARGE = support.encode(support.pixels("green", side=1400), "BMP")  # 5.9 MB
FOLLOW = """() => new Promise((opened) => {
    const stream = new EventSource("predictions");
    window.answer = new Promise((heard) => (stream.onmessage = ({ data }) => heard(data)));
    stream.onopen = () => opened();
})"""
CALL = """async ([method, route, size]) => {
    const reply = await fetch(route, { method, body: size && new Uint8Array(size) });
    return [reply.status, await reply.json()];
}"""


@pytest.mark.parametrize("prefix", ["", "/onstream"], ids=["at the root", "under a prefix"])
def test_it_works_with_the_configuration_of_the_docs(user, system, tmp_path, prefix):
    page, label, requested = user.page, new_label(), []
    page.on("request", lambda request: requested.append(request.url))
    with nginx(tmp_path, documented(bool(prefix)), system.url) as port:
        user.url = f"http://desk:{port}{prefix}"
        page.goto(user.url)
        expect(page.locator("#newest button")).not_to_have_count(0)
        page.evaluate(FOLLOW)
        asked = system.api.post("/predict", content=new_photo("blue")).json()
        system.api.delete(f"/review/{asked['id']}").raise_for_status()  # Others expect no queue.
        assert json.loads(page.evaluate("answer"))["id"] == asked["id"]

        user.choose("Choose photos", upload(LARGE + label.encode(), "photo.bmp"))
        expect(page.locator("#guesses bdi").first).to_have_text("green")
        user.submit(FIELD, label, "Teach")
        user.sees(f"Learned as “{label}”.")
        assert len(system.samples(label)) == 1
        user.press("Undo")
        user.sees("Undone.")
        status, reply = page.evaluate(CALL, ["POST", "predict", 26_000_000])
        assert (status, "max_upload_mb" in reply["detail"]) == (413, True)

        name = f"a//../{label}?#%2F é"
        query = {"label": "red", "id": name}
        system.api.post("/learn", params=query, content=new_photo("red")).raise_for_status()
        route = "samples/" + page.evaluate("encodeURIComponent", name)
        assert page.evaluate(CALL, ["DELETE", route, None])[0] == 202
        assert name not in system.samples("red")

        page.get_by_role("link", name="API").click()
        expect(page).to_have_url(f"{user.url}/docs")
        page.goto(f"{user.url}/docs/")
        page.get_by_text("/healthz", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        with page.expect_response(f"{user.url}/healthz") as reply:
            page.get_by_role("button", name="Execute").click()
        assert reply.value.status == 200
    assert [url for url in requested if url.startswith("http") and user.url not in url] == []


@pytest.mark.parametrize(
    ("line", "instead", "message"),
    [
        ("proxy_set_header Host", "", "proxy_set_header Host $http_host"),
        ("proxy_set_header Host", "include /etc/nginx/proxy_params;", "The Host header is desk,"),
        ("client_max_body_size", "", "raise client_max_body_size"),
    ],
    ids=["nginx's own Host", "Debian's Host", "nginx's own limit"],
)
def test_the_page_names_the_line_that_a_configuration_lacks(
    user, system, tmp_path, line, instead, message
):
    with nginx(tmp_path, re.sub(f"{line}.*", instead, documented()), system.url) as port:
        user.url = f"http://desk:{port}"
        user.open("live")
        user.choose("Choose photos", upload(LARGE if "size" in line else new_photo(), "photo"))
        user.submit(FIELD, label := new_label(), "Teach")
        user.sees(message)
        assert not system.samples(label)
