"""Checks a camera's certificate before anything is sent to it.

FFmpeg checks one that an authority signed. It cannot check a fingerprint, and takes no certificate
that has expired or has no name, as a camera's own often does. So it reaches such a camera through
a tunnel, which checks the fingerprint of each connection as the HTTP client does.
"""

import hashlib
import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import av

from onstream_producer.cameras.sources import PIN, TLS_PORTS, Source

PLAYLISTS = {"hls", "dash", "concat"}  # FFmpeg would send the login to their parts unchecked.
POLL_SECONDS = 0.05
CHUNK_BYTES = 65536  # more than a TLS record, so none of one stays unseen by the selector


@contextmanager
def checked_route(source: Source, timeout: float) -> Iterator[tuple[str, dict[str, str]]]:
    """The URL and the options with which FFmpeg opens a stream."""
    options = {"tls_verify": "1"}  # also for a plain URL, which may redirect
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities  # PyAV's build looks only where Red Hat keeps them.
    url, login = source.url, source.login
    if not source.fingerprint:
        if login and source.uses_tls:
            options["format_whitelist"] = ",".join(av.formats_available - PLAYLISTS)
        yield source.address, options
        return
    # A proxy from the environment would be sent the password in plain text.
    options |= {"http_proxy": "none", "headers": f"Host: {url.netloc}\r\n", "rtsp_transport": "tcp"}
    with _Tunnel(source, timeout) as tunnel:
        threading.Thread(target=tunnel.serve_forever, args=[POLL_SECONDS]).start()
        try:
            netloc = f"{login}@127.0.0.1:{tunnel.server_address[1]}".removeprefix("@")
            yield url._replace(scheme=url.scheme.removesuffix("s"), netloc=netloc).geturl(), options
        finally:
            tunnel.shutdown()


def connection_fault(source: Source, timeout: float, *, is_playlist: bool = False) -> str | None:
    """Why no trusted connection can be made, and what to do about it."""
    if not source.uses_tls:
        return None
    try:
        with connect(source, _unverified(), timeout) as camera:
            shown = _fingerprint(camera)
        if not source.fingerprint:
            connect(source, context_for(source), timeout).close()
        elif shown != source.fingerprint:
            return (
                "its certificate is not the one that its URL names. "
                f"If it was renewed, end the URL with {PIN}{shown}"
            )
    except ssl.SSLCertVerificationError as error:
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). "
            f"If it is the camera's own, end the URL with {PIN}{shown}"
        )
    except ssl.SSLError as error:
        return f"it does not speak TLS 1.2 or later ({error.reason}): check the scheme and the port"
    except OSError as error:
        return error.strerror
    except UnicodeError:
        return "its host name is not valid: check the URL"
    if is_playlist and not source.fingerprint:
        return f"a playlist with a login needs a fingerprint: end the URL with {PIN}{shown}"
    return None


def context_for(source: Source) -> ssl.SSLContext:
    """Trusts the certificate that the URL names, or else the machine's authorities."""
    context = _unverified()
    if not source.fingerprint:
        context.check_hostname, context.verify_mode = True, ssl.CERT_REQUIRED
        context.load_default_certs()
        return context

    class PinnedSocket(ssl.SSLSocket):
        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            if _fingerprint(self) != source.fingerprint:
                raise ssl.SSLError("the certificate has another fingerprint")

    context.sslsocket_class = PinnedSocket
    return context


def connect(source: Source, context: ssl.SSLContext, timeout: float) -> ssl.SSLSocket:
    url = source.url
    address = url.hostname, url.port or TLS_PORTS[url.scheme]
    with socket.create_connection(address, timeout) as plain:
        return context.wrap_socket(plain, server_hostname=url.hostname)


def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("DEFAULT")  # Many cameras have none of Python's shorter list.
    return context


def _fingerprint(camera: ssl.SSLSocket) -> str:
    return hashlib.sha256(camera.getpeercert(binary_form=True) or b"").hexdigest()


class _Tunnel(ThreadingTCPServer):
    """Listens on loopback, and passes each connection on to the camera over TLS."""

    daemon_threads = True

    def __init__(self, source: Source, timeout: float) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.source, self.connect_timeout = source, timeout


class _Relay(BaseRequestHandler):
    server: _Tunnel

    def handle(self) -> None:
        """FFmpeg sees any failure as a closed connection."""
        source, timeout = self.server.source, self.server.connect_timeout
        context = context_for(source)
        with suppress(OSError, UnicodeError), connect(source, context, timeout) as camera:
            self._copy_both_ways(camera)

    def _copy_both_ways(self, camera: ssl.SSLSocket) -> None:
        camera.setblocking(False)  # What arrives may be TLS's own, with no data to wait for.
        with selectors.DefaultSelector() as selector:
            for ends in (camera, self.request), (self.request, camera):
                selector.register(ends[0], selectors.EVENT_READ, ends)
            while True:
                for key, _ in selector.select():
                    sender, receiver = key.data
                    with suppress(ssl.SSLWantReadError):
                        if not (data := sender.recv(CHUNK_BYTES)):
                            return
                        receiver.sendall(data)
