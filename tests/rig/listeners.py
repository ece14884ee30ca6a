"""Servers of a test's own, on loopback: a site, the same over TLS with a private authority, and a proxy."""

import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.path, self.headers))
        kind, body = self.server.pages.get(self.path, ("text/plain", b"hello\n"))
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_CONNECT(self):
        """Whatever the name, it connects to that port on loopback."""
        self.server.seen.append((self.path, self.headers))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as far:
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while (ready := select.select(list(other), [], [], 60)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)


@contextmanager
def listener(pages=None, *, certificate=None, host="127.0.0.1"):
    """`pages` gives a content type and a body by path. It notes each request in `seen`, and is a CONNECT proxy too."""
    with ThreadingHTTPServer((host, 0), _Handler) as server:
        server.seen, server.pages, server.port = [], pages or {}, server.server_address[1]
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def private_certificate(folder, name):
    """A certificate for `name` that is its own authority."""
    path = folder / "private.pem"
    options = ["-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", f"/CN={name}"]
    files = ["-addext", f"subjectAltName=DNS:{name}", "-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run(["openssl", "req", *options, *files], check=True, capture_output=True)
    return path
