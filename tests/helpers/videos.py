"""Video files, and cameras on loopback that play them."""

import io
import threading
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from PIL import Image

import support
from commands import Command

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
    of service. With an SSL context as `tls`, it speaks HTTPS.
    """

    def __init__(self, login):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls, self.files = None, {}
        self.colour, self.recording, self.requests, self.frames_sent = "red", b"", 0, 0
        self.authorization = f"Basic {b64encode(login.encode()).decode()}"
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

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
        if self.headers["Authorization"] != camera.authorization:
            self._start(401, "WWW-Authenticate", 'Basic realm="camera"')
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
        self.send_response(status)
        self.send_header(header, value)
        self.end_headers()

    def log_message(self, *_):
        pass
