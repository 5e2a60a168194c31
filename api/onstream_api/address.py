"""Opens the API's port. Commands do this first, so that a port in use is reported at once."""

import errno
import socket
from ipaddress import ip_address

import psutil

from onstream_api.settings import ServerSettings
from onstream_core.errors import SettingError


def listen(settings: ServerSettings) -> socket.socket:
    host, port = settings.host, settings.port
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingError(f"port {port} is in use: choose another with --port") from None
        raise SettingError(
            f"cannot listen on {host}, port {port}: check --host and --port ({error.strerror})"
        ) from None
    # asyncio skips this for a socket that it did not open, which would delay replies by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url(listener: socket.socket) -> str:
    """Return the URL at which a client on this machine reaches the API."""
    host, port = listener.getsockname()[:2]
    return _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def network_urls(listener: socket.socket) -> dict[str, str]:
    """If the API listens on every interface, returns its URL on each, with the interface's name."""
    host, port = listener.getsockname()[:2]
    if not ip_address(host).is_unspecified:
        return {}
    running = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return {
        _url(entry.address, port): name
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in running and entry.family == listener.family
        if not ((found := ip_address(entry.address)).is_loopback or found.is_link_local)
    }


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
