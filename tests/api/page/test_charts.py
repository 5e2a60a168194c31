"""The Live view's figures and charts, while a producer streams."""

import re

import pytest
from playwright.sync_api import expect

import support
from browser_user import System, visiting

pytestmark = pytest.mark.page


@pytest.fixture(scope="module")
def system(tmp_path_factory, colours):
    with System(tmp_path_factory.mktemp("charts"), eval_every=1000) as system:  # keeps all history
        system.start("produce", "--data", colours, "--loop", "--rate=20")
        yield system


@pytest.fixture
def page(user):
    user.open("live")
    return user.page


def count(page):
    return int(page.inner_text("#samples_seen").replace(",", ""))


def test_the_page_updates_and_has_its_history_after_a_reload(page):
    expect(page.locator("#state")).to_have_text("Learning")
    expect(page.locator("#accuracy")).to_have_text("100.0%")
    expect(page.locator("#klr")).to_have_text(re.compile(r"\d%"))
    expect(page.locator("#samples_seen")).to_have_text(re.compile(r"\d{3}"))
    expect(page.locator("#samples_seen")).not_to_have_text(page.inner_text("#samples_seen"))
    seen = count(page)
    page.reload()
    expect(page.locator("#arrivals-chart .curve")).to_have_count(3)
    expect(page.locator("#knowledge-chart .curve")).not_to_have_count(0)
    page.focus("#charts")
    for _ in range(130):
        page.keyboard.press("ArrowLeft")
    earlier = re.fullmatch(r"After ([\d,]+) samples", page.inner_text("#charts > .note"))
    assert int(earlier[1].replace(",", "")) < seen / 2


def test_a_tap_on_a_chart_shows_its_values_until_a_tap_elsewhere(browser, system):
    with visiting(browser, system, is_mobile=True, has_touch=True) as user:
        user.open("live")
        expect(user.page.locator("#accuracy-chart .curve")).not_to_have_count(0)
        user.page.tap("#accuracy-chart")
        seen = user.page.inner_text("#samples_seen")
        expect(user.page.locator("#samples_seen")).not_to_have_text(seen)
        assert user.page.inner_text("#charts > .note").startswith("After ")
        user.page.tap("#scores")
        expect(user.page.locator("#charts > .note")).to_have_text("Samples learned")


def test_the_page_shows_how_late_labels_are(page, system):
    expect(page.locator("#delay")).to_have_text("\N{EN DASH}")
    api = system.api
    name = api.post("/predict", content=support.png("red", 777)).json()["id"]
    api.post("/feedback", json={"id": name, "label": "red"})
    expect(page.locator("#delay")).to_have_text(re.compile(r"\d s"))
