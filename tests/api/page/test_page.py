"""What holds for the page as a whole."""

import re

import pytest
from playwright.sync_api import expect

import support

pytestmark = pytest.mark.page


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


def test_the_page_follows_the_colour_scheme(user):
    user.open("live")
    page = user.page

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert brightness("dark") < 50 < 200 < brightness("light")
