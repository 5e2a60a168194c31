"""From a bare camera to sensors with right states, with nothing but the page."""

import pytest
from playwright.sync_api import expect

from browser_user import MARKUP, visiting
from commands import wait_for
from home import Home

pytestmark = pytest.mark.page

BIN = MARKUP.replace("/", "")[:64]


@pytest.fixture
def home(place, camera):
    camera.colour = "red red"
    with Home(place | {"camera": f"yard={camera.url}/stream", "token": "secret"}) as home:
        home.url, home.headers["Authorization"] = str(home.base_url).rstrip("/"), "Bearer secret"
        yield home


def tile(user, name):
    heading = user.page.get_by_role("heading", name=name, exact=True)
    return user.page.locator("#tiles > li").filter(has=heading)


def draw(user, way, left):
    """Draws a region within the half of the picture that begins at `left`."""
    page = user.page
    expect(page.locator(".drawing img")).to_be_visible()
    if way == "keyboard":
        user.reach(page.locator("#region"))
        for key in ["Shift+ArrowLeft"] * 55 + ["ArrowRight"] * round(100 * left + 2):
            page.keyboard.press(key)
        return
    page.wait_for_function("() => document.querySelector('.drawing img').naturalWidth")
    box = page.locator(".drawing").bounding_box()
    start, end = (
        {"x": box["x"] + box["width"] * x, "y": box["y"] + box["height"] * y}
        for x, y in ((left + 0.47, 0.9), (left + 0.02, 0.1))
    )
    if way == "mouse":
        page.mouse.move(**start), page.mouse.down(), page.mouse.move(**end), page.mouse.up()
        return
    devtools = page.context.new_cdp_session(page)
    for kind, points in ("touchStart", [start]), ("touchMove", [end]), ("touchEnd", []):
        devtools.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def name_it(user, sensor, button, label):
    user.press(button, within=tile(user, sensor))
    user.submit("A label", label, "Teach")
    expect(tile(user, sensor).locator(".state")).to_have_text(label)


def show(user, home, camera, colours, *sensors):
    home.show(camera, colours, *sensors)
    pictures = [tile(user, sensor).locator("img") for sensor in sensors]
    is_blue = """(image) => {
        const canvas = new OffscreenCanvas(1, 1).getContext("2d");
        canvas.drawImage(image, 0, 0, 1, 1);
        return canvas.getImageData(0, 0, 1, 1).data[2] > 128;
    }"""
    wait_for(lambda: all(picture.evaluate(is_blue) for picture in pictures))


@pytest.mark.parametrize(("way", "width"), [("mouse", 1280), ("keyboard", 1280), ("touch", 360)])
def test_a_bare_camera_becomes_two_sensors_with_right_states(browser, home, camera, way, width):
    window = {"viewport": {"width": width, "height": 760}, "has_touch": way == "touch"}
    with visiting(browser, home, way == "keyboard", **window) as user:
        user.page.goto(f"{home.url}/#token=secret")
        user.press("Sensors", "link")
        expect(user.page.locator("#classifier")).to_be_hidden()
        for name, left in ("door", 0), (BIN, 0.5):
            user.press("Add a sensor to yard", "link")
            draw(user, way, left)
            user.finds_it_accessible()
            user.submit("Name", name, "Save")
            expect(tile(user, name).locator(".state")).to_have_text("unknown")
            x, _, across, _ = home.sensor(name)["region"]
            assert (x, across) == pytest.approx((left + 0.02, 0.45), abs=0.01)
        name_it(user, "door", "Name it…", "closed"), name_it(user, BIN, "Name it…", "out")
        show(user, home, camera, "blue blue", "door", BIN)
        name_it(user, "door", "Other…", "open"), name_it(user, BIN, "Other…", "in")
        camera.colour = "red blue"
        expect(user.page.locator("#tiles .state")).to_have_text(["in", "closed"])
        user.finds_it_accessible()
        camera.colour = None
        expect(user.page.locator("#tiles .state")).to_have_text(["unavailable"] * 2)
        user.sees("offline")
        user.finds_it_accessible()


def test_one_tap_corrects_a_tile_and_one_key_an_episode(browser, home, camera):
    home.tap("yard", "closed")
    home.show(camera, "blue blue", "yard")
    home.tap("yard", "open")
    with visiting(browser, home) as user:
        user.page.goto(f"{home.url}/#token=secret")
        user.open("sensors")
        user.press("closed", within=tile(user, "yard"))
        expect(user.page.locator("#tiles .state")).to_have_text("closed")
        user.press("Undo")
        expect(user.page.locator("#tiles .state")).to_have_text("open")
        user.press("History of yard", "link")
        newest = user.page.locator("#episodes li").first
        expect(newest.locator("img")).to_be_visible()
        user.finds_it_accessible()
        user.page.keyboard.press("1")
        expect(newest.locator(".state")).to_have_text("closed")
        user.sees("taught as “closed”")


def test_a_classifier_is_made_used_and_deleted(browser, home):
    with visiting(browser, home) as user:
        user.page.goto(f"{home.url}/#token=secret")
        user.open("classes")
        user.press("Classifiers…")
        user.submit("A new classifier's name", BIN, "Create")
        expect(user.page.locator("#classifier bdi")).to_have_text(BIN)
        expect(user.page.locator(".view")).to_have_id("teach")
        user.page.locator("#classifier").click()
        user.sees("0 classes")
        user.finds_it_accessible()
        user.press(f"Delete {BIN}")
        user.press("Delete")
        expect(user.page).to_have_url(f"{home.url}/")
        assert [each["name"] for each in home.read("/classifiers")] == ["default"]
