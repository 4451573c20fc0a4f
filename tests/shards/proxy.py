"""A proxy on loopback that spoils chosen requests, in front of any HTTP server on loopback."""

import collections
import contextlib
import http.client
import http.server
import itertools
import random
import threading
import urllib.parse

FAULTS = ("refuse", "drop", "cut", "stall")
_SLOW_PIECES, _SLOW_SECONDS = 12, 0.2


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def forward(self):
        proxy = self.server
        if self.headers.get("Expect"):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            fault = proxy.choose(self.command, self.path)
            proxy.faults[fault] += 1
        if fault == "drop":
            return
        if fault == "refuse" or isinstance(fault, int):
            self.send_response(503 if fault == "refuse" else fault)
            self.send_header("Content-Length", "0")
            return self.end_headers()
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", proxy.upstream, timeout=60)
        ) as upstream:
            upstream.request(self.command, self.path, sent or None, dict(self.headers))
            response = upstream.getresponse()
            body = response.read()
        with contextlib.suppress(ConnectionError):
            self.answer(response, body, fault)

    def answer(self, response, body, fault):
        whole = fault in (None, "slow", "label as gzip")
        if whole and self.command == "GET" and response.status < 300:
            with self.server.lock:
                self.server.delivered[urllib.parse.urlsplit(self.path).path] += 1
        self.send_response_only(response.status)
        unwanted = ("connection", "transfer-encoding", "content-length" if fault == "cut unseen" else "")
        for name, value in response.getheaders():
            if name.lower() not in unwanted:
                self.send_header(name, value)
        if fault == "label as gzip":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        if fault == "slow":
            step = -(-len(body) // _SLOW_PIECES)
            for start in range(0, len(body), step):
                self.server.ended.wait(_SLOW_SECONDS)
                self.wfile.write(body[start : start + step])
        elif fault == "flip":
            self.wfile.write(body[:-2] + bytes([body[-2] ^ 1]) + body[-1:])
        else:
            self.wfile.write(body if whole else body[: len(body) // 2])
        if fault == "stall":
            # Until the client gives up.
            self.rfile.read(1)

    do_GET = do_HEAD = do_PUT = do_POST = forward


class Proxy(http.server.ThreadingHTTPServer):
    """`choose(method, path)` gives each request's fault, a status or None. `delivered` counts sound bodies by path."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.address = (
            urllib.parse.urlsplit(upstream).port,
            f"http://127.0.0.1:{self.server_port}",
        )
        self.lock, self.ended = threading.Lock(), threading.Event()
        self.delivered, self.faults = collections.Counter(), collections.Counter()
        self.spoil()

    def spoil(self, *faults, then=None):
        """Give the next requests these faults, and all later ones `then`."""
        due = itertools.chain(faults, itertools.repeat(then))
        self.choose = lambda *_: next(due)

    def spoil_one_in(self, count, faults=FAULTS):
        """Spoil one request in `count` at random, with each of `faults` in turn."""
        draws, due = random.Random(0), itertools.cycle(faults)
        self.choose = lambda *_: next(due) if draws.randrange(count) == 0 else None


@contextlib.contextmanager
def proxied(upstream):
    with Proxy(upstream) as proxy:
        thread = threading.Thread(target=proxy.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield proxy
        finally:
            proxy.ended.set()
            proxy.shutdown()
            thread.join()
