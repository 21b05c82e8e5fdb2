"""A web server that misbehaves to order, and notifications that lead to it."""

import base64
import hashlib
import json
import ssl
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """Gives a path the next of its answers: bytes, a status, a redirect, or an event to wait for."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.answers, self.asked = {}, Counter()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked[self.path] += 1
        answers = self.server.answers[self.path]
        if isinstance(answers[0], threading.Event):
            answers.pop(0).wait(60)
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        with suppress(ConnectionError):
            self.send_response({bytes: 200, str: 302}.get(type(answer), answer))
            if isinstance(answer, str):
                self.send_header("Location", answer)
            self.end_headers()
            self.wfile.write(answer if isinstance(answer, bytes) else b"")

    def log_message(self, *_):
        pass


@contextmanager
def serving(pem=None):
    with Server() as server:
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = f"https://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def notification(name, data, link, pubtime="2027-01-02T08:00:00.123456789Z", rel="canonical", **properties):
    integrity = {"method": "sha3-256", "value": base64.b64encode(hashlib.sha3_256(data).digest()).decode()}
    properties = {"data_id": name, "pubtime": pubtime, "integrity": integrity} | properties
    return json.dumps({"properties": properties, "links": [{"href": link, "rel": rel}]})
