"""Someone who uses the page in Chromium, and the services behind that page."""

import itertools
from contextlib import contextmanager
from functools import cache

import numpy as np
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

import support
from commands import TIMEOUT, Command, options, status, wait_for
from onstream_learner.evaluation.grouping import LARGEST

MARKUP = "<img src=x onerror=alert(1)> & 'a=b'/#?% " + "long" * 12
QUICK = support.OFTEN | {"publish_seconds": 0.5}
MAX_TABS = 300
# A name or a button must not be wider than its box, nor reach past the window or an ancestor.
CUT_NAMES = """() => [...document.querySelectorAll("bdi, td button, nav a")].filter((name) => {
    const { right } = name.getBoundingClientRect();
    for (let box = name.parentElement; box; box = box.parentElement) {
        if (box.clientWidth && right > box.getBoundingClientRect().right + 1) return true;
    }
    return !name.matches("a") && name.scrollWidth > name.clientWidth + 1;
}).map((name) => name.textContent)"""

expect.set_options(timeout=1000 * TIMEOUT)
numbers = itertools.count(10_000)
axe = cache(Axe)


def new_label(start="class"):
    """No other label is close to it, since its number differs."""
    return f"{start} {next(numbers)}"


def new_photo(colour=None):
    """A file that was never sent before. Without a colour, it is unlike any other."""
    if colour:
        return support.png(colour, next(numbers))
    noise = support.pixels("red", seed := next(numbers))
    blocks = np.random.default_rng(seed).integers(2, size=(2, 2, 3), dtype=np.uint8)
    return support.encode(255 * blocks.repeat(4, 0).repeat(4, 1) // 2 + noise // 2)


def upload(content, name="photo.png"):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


class System:
    """Real services, as processes of their own."""

    def __init__(self, folder, services=("learn", "join"), **values):
        self.folder, self._values, self.running = folder, QUICK | values, {}
        self._services = services

    def __enter__(self):
        for name in self._services:
            self.start(name)
        self.start("serve", "--port=0")
        self.api = self.running["serve"].client()
        self.url = str(self.api.base_url).rstrip("/")
        if token := self._values.get("token"):
            self.api.headers["Authorization"] = f"Bearer {token}"
        wait_for(lambda: status(self.api)["learner_alive"] or "learn" not in self.running)
        return self

    def __exit__(self, *_):
        for command in self.running.values():
            command.end()

    def start(self, name, *args):
        self.running[name] = Command(self.folder, name, name, *args, *options(self._values))

    def stop(self, name):
        self.running[name].terminate()
        self.running.pop(name).finish()

    def teach(self, label, photo=None):
        """Returns the sample's id, once it is learned."""
        query = {"label": label, "split": "train", "wait": True}
        reply = self.api.post("/learn", params=query, content=photo or new_photo())
        assert reply.json()["outcome"] == "learned"
        return reply.json()["id"]

    def teach_enough_for_an_accuracy(self):
        """Photos of one colour may be near-copies, so there are enough for six full groups."""
        for colour in [*support.COLOURS] * 2 * LARGEST:
            self.teach(colour, new_photo(colour))
        self.wait_for_model()

    def samples(self, label, **query):
        return {s["id"] for s in self.api.get("/samples", params={"label": label} | query).json()}

    def write(self, method, route, **body):
        """A change that is made elsewhere than on the page."""
        reply = self.api.request(method, route, params={"wait": True}, json=body or None)
        return reply.raise_for_status().json()

    def wait_for_model(self):
        """Wait until the model in service has every sample."""

        def is_current():
            served = [model for model in self.api.get("/models").json() if model["serving"]]
            return served and served[0]["samples_seen"] == status(self.api)["samples_seen"]

        wait_for(is_current)


class User:
    """Works by mouse or else by keyboard, and then never clicks or focuses anything directly."""

    def __init__(self, page, url, by_keyboard=False):
        self.page, self.url, self.by_keyboard = page, url, by_keyboard

    def open(self, view):
        self.page.goto(f"{self.url}/#/{view}")
        expect(self.page.locator(".view")).to_have_id(view.partition("?")[0])

    def reach(self, target):
        """Press Tab until `target` has the focus."""
        expect(target).to_be_visible()
        for _ in range(MAX_TABS):
            if target.evaluate("(node) => node === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"the keyboard cannot reach {target}")

    def use(self, target, key="Enter"):
        if self.by_keyboard:
            self.reach(target)
            self.page.keyboard.press(key)
        else:
            target.click()

    def press(self, name, role="button", within=None):
        self.use((within or self.page).get_by_role(role, name=name, exact=True))

    def type(self, field, text):
        target = self.page.get_by_label(field, exact=True).filter(visible=True)
        self.use(target, "End")
        self.page.keyboard.press("Control+a")
        self.page.keyboard.insert_text(text)

    def submit(self, field, text, button):
        """Types into a field of a form, and sends the form."""
        self.type(field, text)
        if self.by_keyboard:
            self.page.keyboard.press("Enter")
        else:
            self.page.locator("form:focus-within").get_by_role("button", name=button).click()

    def choose(self, button, files):
        with self.page.expect_file_chooser() as chooser:
            label = self.page.get_by_text(button, exact=True)
            self.use(label.locator("input") if self.by_keyboard else label, "Space")
        chooser.value.set_files(files)

    def drop(self, *paths):
        """Drags files or folders in from the desktop."""
        devtools = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [*map(str, paths)], "dragOperationsMask": 1}
        for kind in "dragEnter", "dragOver", "drop":
            devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})

    def hold(self, pattern, times=1):
        """Holds up requests. Returns a function that waits for them, and gives their routes."""
        held = []
        self.page.route(pattern, lambda r: held.append(r) if len(held) < times else r.continue_())
        # Playwright hears of a request only during a call.
        return lambda: wait_for(lambda: self.page.title() and len(held) == times and held)

    def lose_reply(self, pattern):
        """The next such request reaches the server, but its reply does not come back."""
        self.page.route(pattern, lambda route: route.fetch() and route.abort(), times=1)

    def keeps_the_focus(self):
        expect(self.page.locator("main:focus-within, #toast:focus-within")).to_be_visible()

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def finds_it_accessible(self):
        """Nothing is wider than the window, no name is cut off, and axe finds nothing serious."""
        page = self.page
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        assert not (cut := page.evaluate(CUT_NAMES)), cut
        found = axe().run(page).response["violations"]
        serious = [v for v in found if v["impact"] in ("serious", "critical")]
        assert [(v["id"], v["nodes"][0]["html"]) for v in serious] == []


@contextmanager
def visiting(browser, system, by_keyboard=False, **options):
    """Fails if a script throws, or the page requests anything from another server."""
    page, errors = browser.new_context(**options).new_page(), []
    page.set_default_timeout(1000 * TIMEOUT)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    try:
        yield User(page, system.url, by_keyboard)
    finally:
        page.context.close()
    assert errors == []
