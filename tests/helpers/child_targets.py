"""Functions for child processes, which can import them from here and not from a test's module."""

import os
import signal
import time

from onstream_core.errors import SettingError
from onstream_core.wire.messages import Report


def die_then_serve(starts, deaths, stop, on_report):
    """Adds the time to the file `starts`. Each start dies in the next of `deaths`, if any."""
    with starts.open("a") as file:
        print(time.time(), file=file)
    count = len(starts.read_text().split())
    match deaths[count - 1 : count]:
        case ["kill"]:
            os.kill(os.getpid(), signal.SIGKILL)
        case ["exception"]:
            raise RuntimeError("a bug")
        case ["user's error"]:
            raise SettingError("memory must be positive")
        case ["terminate"]:
            os.kill(os.getpid(), signal.SIGTERM)
    on_report(Report(samples_seen=count))
    while not stop.is_set():
        time.sleep(0.01)


def save_on_stopping(file, stop, on_report):
    """It ends at once on SIGTERM, as any process does on `terminate` under Windows."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    on_report(Report())
    stop.wait()
    file.write_text("saved")
