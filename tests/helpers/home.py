"""A whole deployment on threads of the test's process, with cameras that show plain colours."""

import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx2

import support
from commands import TIMEOUT, wait_for
from onstream.config import UpConfig
from onstream_api import address
from onstream_api import service as api
from onstream_join import service as join
from onstream_learner import service as learner
from onstream_producer.cameras.publishing import Cameras

LEFT, RIGHT = [0, 0, 0.5, 1], [0.5, 0, 0.5, 1]
SETTINGS = support.TINY | {"method": "frozen", "port": 0, "hold_seconds": 0.2, "max_fps": 20}


def route(kind, name, rest=""):
    return f"/{kind}/{quote(name, safe='')}{rest}"


class Home(httpx2.Client):
    def __init__(self, values, services=("learn", "serve", "cameras")):
        self.config, self._services = UpConfig.of(SETTINGS | values), services
        self._pool, self._running = ThreadPoolExecutor(8), {}
        super().__init__(timeout=TIMEOUT, trust_env=False)

    def __enter__(self):
        self.start(
            *(name for name in self._services if name != "cameras" or self.config.cameras.camera)
        )
        return super().__enter__()

    def __exit__(self, *_):
        self.stop(*self._running)
        self._pool.shutdown()
        super().__exit__()

    def start(self, *names):
        for name in names:
            stop, config = threading.Event(), self.config
            if name == "serve":
                listener = address.listen(config.server)
                self.base_url = address.url(listener)
                running = self._pool.submit(api.serve, config, stop, listener)
            elif name == "cameras":
                running = self._pool.submit(Cameras(config).run, stop)
            else:
                running = self._pool.submit(
                    {"learn": learner.learn, "join": join.join}[name], config, stop
                )
            self._running[name] = stop, running

    def stop(self, *names):
        stopping = [self._running.pop(name) for name in names]
        for stop, _ in stopping:
            stop.set()
        for _, running in stopping:
            running.result()

    def read(self, route, **query):
        return self.get(route, params=query).raise_for_status().json()

    def write(self, method, route, **body):
        reply = self.request(method, route, json=body or None)
        assert reply.is_success, reply.text
        return reply.json()

    def add_classifier(self, name):
        return self.write("POST", "/classifiers", name=name)

    def draw(self, name, region, camera="yard", **fields):
        wait_for(lambda: camera in (each["name"] for each in self.read("/cameras")))
        return self.write("PUT", route("sensors", name), camera=camera, region=region, **fields)

    def sensor(self, name):
        return self.get(route("sensors", name)).json()

    def wait_for_state(self, name, state):
        return wait_for(lambda: (found := self.sensor(name)).get("state") == state and found)

    def show(self, camera, colours, *changing):
        """Waits until the sensors that are `changing` have a frame of it."""
        before = {name: wait_for(lambda n=name: self.sensor(n).get("frame")) for name in changing}
        camera.colour = colours
        wait_for(lambda: all(self.sensor(n)["frame"] not in (f, None) for n, f in before.items()))

    def tap(self, name, label):
        """Teaches what a sensor shows now, and waits for that state."""
        wait_for(lambda: self.sensor(name).get("frame"))
        reply = self.write("POST", route("sensors", name, "/label"), label=label)
        self.wait_for_state(name, label)
        return reply
