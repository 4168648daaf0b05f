"""A loopback HTTP or HTTPS server whose responses a test writes, and certificates for it."""

import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def serve_http(respond, *, certificate=None):
    """Yield the URL of a server that calls `respond(handler)` for each GET request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):  # the client disconnected
                respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http{'s' if certificate else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_body(handler, data):
    handler.send_response(200)
    handler.send_header("Content-Length", str(len(data)))
    handler.end_headers()
    handler.wfile.write(data)


def send_mjpeg(handler, jpeg):
    """Respond as an MJPEG camera, until the client disconnects."""
    handler.send_response(200)
    handler.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
    handler.end_headers()
    header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
    while True:
        handler.wfile.write(header + jpeg + b"\r\n")
        time.sleep(0.04)


def create_certificate(path, alternative_name="IP:127.0.0.1", issuer=None):
    """Write a PEM certificate, self-signed or signed by `issuer`, and its `.key` beside it."""
    path = Path(path)
    command = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-subj", f"/CN={path.stem}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-out", path, "-keyout", path.with_suffix(".key")]
    if alternative_name:
        command += ["-addext", f"subjectAltName={alternative_name}"]
    if issuer:
        command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")]
    subprocess.run(command, check=True, capture_output=True)
    return path
