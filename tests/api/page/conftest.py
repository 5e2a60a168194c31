import shutil

import pytest
from playwright.sync_api import sync_playwright

import support
from browser_user import System, new_photo, visiting

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP desk 127.0.0.1",  # a name that is not a secure context
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]
WAYS = {  # A narrow window can hide a control from the mouse, but not from the keyboard.
    "mouse-360": (False, 360, "dark"),
    "keyboard-1280": (True, 1280, "light"),
}


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture(scope="package")
def system(tmp_path_factory):
    """Knows three colours. Tests share it, so each makes classes and photos of its own."""
    with System(tmp_path_factory.mktemp("page"), method="frozen", memory=2000, holdout=0) as system:
        for colour in [*support.COLOURS] * 15:
            system.teach(colour, new_photo(colour))
        system.wait_for_model()
        yield system


@pytest.fixture
def user(browser, system):
    with visiting(browser, system) as user:
        yield user


@pytest.fixture(params=WAYS)
def anyone(request, browser, system):
    """A user of each kind: by mouse and by keyboard, wide and narrow, in light and in dark."""
    by_keyboard, width, scheme = WAYS[request.param]
    window = {"viewport": {"width": width, "height": 760}, "color_scheme": scheme}
    with visiting(browser, system, by_keyboard, **window) as user:
        yield user
