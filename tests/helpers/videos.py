"""Video files, and cameras on loopback that play them."""

import io
import threading
from base64 import b64encode
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image

import support
from commands import Command
from onstream_core.config.limits import Limits
from onstream_core.wire.layout import WHOLE
from onstream_producer.cameras.live import live_frames
from onstream_producer.cameras.opening import Opener
from onstream_producer.cameras.pictures import Scaler
from onstream_producer.cameras.sources import parse_sources

FPS = 10


def plain(colour, width=64, height=48):
    return np.full((height, width, 3), support.COLOURS[colour], np.uint8)


def side_by_side(colours):
    """A colour, or several with spaces between, each as a plain picture."""
    return np.hstack([plain(colour) for colour in colours.split()])


def pixels_of(image):
    return np.asarray(Image.open(io.BytesIO(image)))


def colour_of(pixels):
    mean = pixels.reshape(-1, 3).mean(axis=0)
    return min(support.COLOURS, key=lambda name: np.abs(mean - support.COLOURS[name]).sum())


def pixels_in(frame):
    return np.asarray(next(Scaler(1024).pictures(frame, [WHOLE])))


@contextmanager
def frames_at(url, **limits):
    """The frames of one connection."""
    stop = threading.Event()
    with (
        Opener(*parse_sources(url), Limits(**limits), stop) as opener,
        opener.open() as stream,
        closing(live_frames(stream, stop)) as frames,
    ):
        yield (timed.frame for timed in frames)


def colour_at(url, **limits):
    with frames_at(url, **limits) as frames:
        return colour_of(pixels_in(next(frames)))


def write_video(path, pictures, codec="libx264", prepare=lambda stream: None):
    """Encodes as a camera does: no frame waits for a later one, and each second has a key frame."""
    height, width, _ = pictures[0].shape
    with av.open(path, "w") as video:
        stream = video.add_stream(codec, FPS, width=width, height=height, gop_size=FPS)
        if codec == "libx264":
            stream.options = {"preset": "ultrafast", "tune": "zerolatency"}
        prepare(stream)
        for picture in pictures:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        video.mux(stream.encode())
    return path


def write_colours(path, *colours, frames=FPS // 2, **options):
    return write_video(path, [plain(c) for c in colours for _ in range(frames)], **options)


def rtsp_camera(video, port, login, *options):
    """A real RTSP server, which has started listening."""
    program = "/usr/bin/python3", support.ROOT / "scripts" / "rtsp_server.py"
    args = video, f"--port={port}", f"--login={login}", *options
    server = Command(video.parent, video.stem, *args, program=program)
    server.printed("rtsps?://")
    return server


class HttpCamera(ThreadingHTTPServer):
    """Shows its `colour` as Motion JPEG at /stream, and as one photo at /photo.

    Any other path gives one of `files`, or `recording`. While `colour` is None, the camera is out
    of service. With an SSL context as `tls`, it speaks HTTPS. `replies` has a status, headers and
    the body's pieces for a path.
    """

    def __init__(self, login):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls, self.files, self.replies = None, {}, {}
        self.challenges, self.logins = ['Basic realm="camera"'], []
        self.colour, self.recording, self.requests, self.frames_sent = "red", b"", 0, 0
        self.authorization = f"Basic {b64encode(login.encode()).decode()}"
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def accepts(self, authorization, path):
        return authorization == self.authorization

    def finish_request(self, request, address):
        if not self.tls:
            return super().finish_request(request, address)
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) as secured:
            return super().finish_request(secured, address)

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        camera = self.server
        camera.requests += 1
        if login := self.headers["Authorization"]:
            camera.logins.append(login)
        if not camera.accepts(login, self.path):
            self._reply(401, [("WWW-Authenticate", each) for each in camera.challenges])
        elif self.path in camera.replies:
            status, headers, pieces = camera.replies[self.path]
            self._reply(status, headers.items(), pieces)
        elif not (colour := camera.colour):
            self._start(503, "Retry-After", "1")
        elif self.path.startswith("/stream"):
            self._start(200, "Content-Type", "multipart/x-mixed-replace; boundary=frame")
            with suppress(ConnectionError):
                while (colour := camera.colour) and not camera.closed.wait(0.02):
                    image = support.encode(side_by_side(colour), "JPEG")
                    head = f"Content-Type: image/jpeg\r\nContent-Length: {len(image)}\r\n"
                    self.wfile.write(f"--frame\r\n{head}\r\n".encode() + image + b"\r\n")
                    camera.frames_sent += 1
        else:
            photo = support.encode(side_by_side(colour), "JPEG")
            other = camera.files.get(self.path, camera.recording)
            body = photo if self.path.startswith("/photo") else other
            self._start(200, "Content-Length", str(len(body)))
            self.wfile.write(body)

    def _start(self, status, header, value):
        self._reply(status, [(header, value)])

    def _reply(self, status, headers, pieces=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            for piece in pieces:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass
