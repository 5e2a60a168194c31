"""Finding defects from good parts, with nothing but the page."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import support
from browser_user import MARKUP, System, numbers, upload, visiting
from commands import status, wait_for
from onstream_core.wire.frames import Frame
from onstream_core.wire.messages import Topic

pytestmark = pytest.mark.page

GOOD, FIELD = MARKUP, "The class of good parts"
LEGEND = "Red is unlike the normal class."
# Where the map is hottest, as shares of the photo's sides; null unless it covers the photo.
PEAK = """(canvas) => {
    const photo = canvas.parentElement.querySelector("img"), { width, height } = canvas;
    const [own, its] = [canvas, photo].map((node) => JSON.stringify(node.getBoundingClientRect()));
    const shape = photo.naturalWidth / photo.naturalHeight;
    if (own !== its || !(Math.abs(width / height - shape) < 0.01)) return null;
    const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
    const opacity = data.filter((_, n) => n % 4 === 3);
    const at = opacity.indexOf(opacity.reduce((a, b) => Math.max(a, b)));
    return [(at % width) / width, at / width / height];
}"""


def part(blot=None, size=(96, 64)):
    """Stripes, with a faint blot centred at these shares of the sides."""
    rng = np.random.default_rng(next(numbers))
    pixels = 120 + 30 * np.sin(np.arange(32) * np.pi / 2)[:, None] + rng.normal(0, 8, (32, 32, 3))
    if blot:
        x, y = (round(32 * share) for share in blot)
        pixels[y - 4 : y + 4, x - 4 : x + 4] -= 20
    return support.encode(np.asarray(Image.fromarray(pixels.astype(np.uint8)).resize(size)))


def teach(system, label, photos):
    for photo in photos:
        query = {"label": label, "split": "train", "group": next(numbers)}
        system.api.post("/learn", params=query, content=photo).raise_for_status()


def inspection(system):
    return system.api.get("/report").json().get("inspection") or {}


def sees_the_map_at(user, holder, blot):
    expect(canvas := user.page.locator(f"{holder} canvas")).to_be_visible()
    assert wait_for(lambda: canvas.evaluate(PEAK)) == pytest.approx(blot, abs=0.2)


def map_requests(user):
    asked = []
    user.page.on("request", lambda r: "map" in r.url.partition("/page/")[0] and asked.append(r))
    return asked


@pytest.fixture(scope="module")
def system(tmp_path_factory, browser, dinov2):
    """A new user chooses the normal class first, and teaches what the page asks for."""
    values = {"preset": "pretrained", "backbone": dinov2, "image_size": 32, "holdout": 0}
    with (
        System(tmp_path_factory.mktemp("defects"), ["learn"], **values) as system,
        visiting(browser, system, by_keyboard=True) as user,
    ):
        user.open("live")
        expect(user.page.locator("#defects-tab")).to_be_hidden()
        user.press("find defects", "link")
        user.submit(FIELD, GOOD, "Choose")
        user.sees("Teach about 20 good photos")
        teach(system, GOOD, [part() for _ in range(12)])
        user.sees("Teach at least 8 more good photos")
        user.open("live")
        user.choose("Choose photos", upload(part((0.25, 0.75))))
        expect(user.page.locator("#finding")).to_contain_text("not checked for defects")
        user.press("See why", "link")
        teach(system, GOOD, [part() for _ in range(28)])
        user.sees("on 40 good photos")
        user.sees("Not known until defects are labelled")
        user.page.context.close()
        yield system


@pytest.fixture(scope="module")
def good(system):
    """One that raises no false alarm."""

    def ask(photo):
        return system.api.post("/predict?record=false", content=photo).json()

    return min((part() for _ in range(5)), key=lambda photo: ask(photo)["abnormality"])


@pytest.mark.parametrize("anyone", ["mouse-360"], indirect=True)
def test_an_abnormal_photo_is_marked_and_mapped_in_live(anyone, good):
    page, asked = anyone.page, map_requests(anyone)
    anyone.open("live")
    anyone.choose("Choose photos", upload(good))
    expect(page.locator("#finding")).to_have_text("normal")
    expect(page.locator("#guesses bdi").first).to_have_text(GOOD)
    assert not asked
    anyone.press("Show where")
    anyone.sees(LEGEND)

    anyone.choose("Choose photos", upload(part((0.25, 0.75), size=(160, 90))))
    expect(page.locator("#finding .tag")).to_have_text("abnormal")
    sees_the_map_at(anyone, "#picture", (0.25, 0.75))
    expect(page.locator("#ask")).not_to_contain_text(GOOD)
    expect(page.locator("#advice")).to_contain_text("image of 160 pixels at 32")
    anyone.finds_it_accessible()
    anyone.press("Show where")
    expect(page.locator("#picture canvas")).to_be_hidden()
    anyone.press("Use the camera")
    expect(page.locator("#picture video + canvas")).to_be_visible()


def test_a_camera_s_map_belongs_to_the_frame_on_show(user, system, good):
    def film(name, photo):
        with support.bus_at({"state": str(system.folder / "onstream-state")}) as bus:
            bus.publish(Topic.FRAMES, [Frame(name, photo, "belt").record()])

    tile, asked = user.page.locator("#cameras li"), map_requests(user)
    film("first", part((0.75, 0.25)))
    user.open("live")
    expect(tile.locator(".tag")).to_have_text(["abnormal"])
    expect(tile).not_to_contain_text(GOOD)
    sees_the_map_at(user, "#cameras", (0.75, 0.25))
    film("second", good)
    expect(tile).to_contain_text(GOOD)
    expect(tile.locator("canvas")).to_be_hidden()
    assert not any("second" in request.url for request in asked)
    user.press("Show where, for belt")
    user.sees(LEGEND)
    assert "maps/second" in asked[-1].url

    retries = []
    user.page.route("**/maps/third*", lambda route: retries.append(route))
    user.page.route("**/maps/third*", lambda route: route.abort(), times=1)
    film("third", part((0.25, 0.75)))
    expect(tile.locator(".tag")).to_have_text(["abnormal"])
    expect(tile).to_contain_text("Looking…")
    expect(tile.locator("canvas")).to_be_hidden()
    wait_for(lambda: tile.is_visible() and retries)[0].continue_()
    sees_the_map_at(user, "#cameras", (0.25, 0.75))
    for name in "first", "second", "third":
        system.api.delete(f"/review/{name}")


@pytest.mark.parametrize("anyone", ["keyboard-1280"], indirect=True)
def test_review_marks_an_abnormal_photo_and_calls_its_normal_label_a_false_alarm(
    anyone, system, good
):
    page, photos = anyone.page, [good, part((0.75, 0.75))]
    fine, blotted = (system.api.post("/predict", content=photo).json()["id"] for photo in photos)
    wait_for(lambda: {fine, blotted} <= {item["id"] for item in system.api.get("/review").json()})
    # A route that is added just before its request can miss it.
    page.route(f"**/maps/{fine}*", lambda route: route.abort(), times=1)
    anyone.open("review")
    expect(page.locator("#photo")).to_have_attribute("data-id", blotted)
    expect(page.locator("#desk .tag")).to_have_text("abnormal")
    expect(page.locator("#choices button span").last).to_have_text("false alarm")
    sees_the_map_at(anyone, "#photo", (0.75, 0.75))
    anyone.finds_it_accessible()
    anyone.press("Skip")
    expect(page.locator("#photo")).to_have_attribute("data-id", fine)
    expect(page.locator("#photo canvas")).to_be_hidden()
    page.keyboard.press("w")
    anyone.sees("No map. The server gave no reply.")
    page.keyboard.type("ww")
    anyone.sees(LEGEND)
    anyone.press("Skip")
    anyone.sees("Nothing is waiting")


@pytest.fixture(scope="module")
def blots(system):
    teach(system, "blot", [part((0.25, 0.25)) for _ in range(6)])
    wait_for(lambda: (inspection(system)["missed"] or {}).get("count") == 6)


def test_a_limit_on_misses_is_picked_on_the_curve_and_then_put_to_use(anyone, system, blots):
    page = anyone.page

    def pick(limit, *keys):
        radio = page.get_by_role("radio", name=limit, exact=True)
        if anyone.by_keyboard:
            anyone.reach(page.locator("#curve :checked"))
            for key in keys:
                page.keyboard.press(key)
        else:
            radio.click()
        expect(radio).to_be_checked()

    anyone.open("defects")
    anyone.sees("on 6 defects")
    needed = {point["max_miss"]: point["defects_needed"] for point in inspection(system)["curve"]}
    expect(page.locator(".unpromised")).to_have_count(sum(map(bool, needed.values())))
    pick("2%", "ArrowRight", "ArrowRight")
    expect(page.locator("#outlook")).to_contain_text(f"Label {needed[0.02]} more")
    assert inspection(system)["max_miss"] is None
    anyone.finds_it_accessible()
    anyone.press("Use a limit of 2%")
    expect(page.locator("#promise")).to_contain_text("Too few defects are labelled to promise")
    assert inspection(system)["max_miss"] == 0.02
    anyone.keeps_the_focus()

    system.api.put("/classifiers/default", json={"max_miss": 0.45}).raise_for_status()
    expect(page.get_by_role("radio", name="45%")).to_be_checked()
    pick("None", "ArrowRight", "ArrowRight")
    anyone.press("Use no limit")
    expect(page.locator("#promise")).to_contain_text("With no limit")
    assert inspection(system)["max_miss"] is None


def test_the_normal_class_follows_a_renaming_and_can_be_cleared(user, system, blots):
    def enlarge_a_blot():
        user.open("samples?label=blot")
        user.page.get_by_role("button", name="Enlarge").first.click()

    enlarge_a_blot()
    sees_the_map_at(user, "dialog", (0.25, 0.25))
    user.finds_it_accessible()
    user.open("defects")
    system.write("POST", "/classes/merge", label=GOOD, into="fine")
    expect(user.page.locator("#normal")).to_have_text("“fine”")
    user.sees("Each answer says whether")

    def is_relearned():
        now = status(system.api)
        assert now["learner_alive"] or now["learner_starting"]
        return not inspection(system)

    user.press("Clear the normal class")
    user.sees("relearning")
    wait_for(is_relearned)
    user.sees("There is no normal class.")
    enlarge_a_blot()
    expect(user.page.get_by_role("button", name="Show where", pressed=False)).to_be_visible()
    user.press("Show where")
    user.sees("Red is what the answer rests on.")
