"""Play an H.264 video in an MP4 file as a network camera would, on loopback.

    /usr/bin/python3 scripts/rtsp_server.py video.mp4 [--port 8554] [--login admin:secret]

It needs Debian's python3-gi and gir1.2-gst-rtsp-server-1.0. Each client gets the video from its
start. The server prints its URL, and then the Unix time at which each client's video starts.
"""

import argparse
import time

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import Gio, GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402


def require_login(server, factory, login: str) -> None:
    token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
    token.set_string("media.factory.role", "viewer")
    auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
    auth.add_digest(*login.split(":", 1), token)
    server.set_auth(auth)
    role = "viewer, media.factory.access=true, media.factory.construct=true"
    factory.add_role_from_structure(Gst.Structure.new_from_string(role))


def print_start(media, state: int) -> None:
    if state == Gst.State.PLAYING:
        print(f"playing from {time.time()}", flush=True)


def serve(video: str, port: int, login: str | None, certificate: str | None) -> None:
    Gst.init(None)
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=str(port))
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f'( filesrc location="{video}" ! qtdemux ! rtph264pay name=pay0 pt=96 )')
    factory.connect("media-configure", lambda _, media: media.connect("new-state", print_start))
    if login:
        require_login(server, factory, login)
    if certificate:
        server.get_auth().set_tls_certificate(Gio.TlsCertificate.new_from_file(certificate))
    server.get_mount_points().add_factory("/video", factory)
    if not server.attach():
        raise SystemExit(f"cannot listen on port {port}")
    print(
        f"{'rtsps' if certificate else 'rtsp'}://127.0.0.1:{server.get_bound_port()}/video",
        flush=True,
    )
    GLib.MainLoop().run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("video")
    parser.add_argument("--port", type=int, default=8554, help="0 takes any free port")
    parser.add_argument("--login", metavar="USER:PASSWORD")
    parser.add_argument("--certificate", metavar="PEM", help="with its key; needs --login")
    serve(**vars(parser.parse_args()))
