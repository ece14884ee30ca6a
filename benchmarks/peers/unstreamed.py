"""The scripted model's replies in one piece: it only streams, and the peers by default do not."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from openai import OpenAI


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request |= {"stream": True, "stream_options": {"include_usage": True}}
        with self.server.model.stream(model=request["model"], messages=[], extra_body=request) as stream:
            body = stream.get_final_completion().to_json(indent=None).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Keep the access log out of the figures."""


@contextmanager
def unstreamed(model_url):
    """The base URL of a relay to the model at `model_url`."""
    with (
        OpenAI(base_url=model_url, api_key="dummy") as client,
        ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as server,
    ):
        server.model = client.chat.completions
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
