"""Servers on loopback for the object stores' real clients: a small Google Cloud Storage, and a network that fails."""

import datetime
import http.client
import itertools
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

FAULTS = ("refused", "cut", "503")


class _Server:
    """A context. `answer` gives a request's status, headers and body."""

    port = 0

    def __enter__(self):
        answer = self.answer

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, content = answer(self.command, self.path, self.headers, body)
                self.send_response_only(status)
                for name, value in {"Content-Length": len(content), **headers, "Connection": "close"}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

        self._http = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._http.handle_error = lambda *_: None  # a client may hang up
        self.port = self._http.server_port
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"


class Network(_Server):
    """Passes requests on to the server at a port. `cut` lets a request take effect, and loses its reply."""

    def __init__(self, upstream):
        self._upstream, self.fault = upstream, None

    def fail(self, faults, seconds):
        """Each of the faults in turn, for this long in all."""
        for self.fault in faults:
            if self.fault == "refused":
                self.__exit__()
            time.sleep(seconds / len(faults))
            if self.fault == "refused":
                self.__enter__()
        self.fault = None

    def answer(self, method, path, headers, body):
        fault = self.fault
        if fault in ("503", "403"):
            return int(fault), {}, b""
        upstream = http.client.HTTPConnection("127.0.0.1", self._upstream)
        upstream.request(method, path, body, {name: value for name, value in headers.items() if name != "Expect"})
        reply = upstream.getresponse()
        content = reply.read()
        upstream.close()
        if fault == "cut" and not content:
            raise ConnectionAbortedError
        kept = {name.title(): value for name, value in reply.getheaders()}
        return reply.status, kept, content[: len(content) // 2] if fault == "cut" else content


class GcsServer(_Server):
    """One bucket of the JSON API, with generation preconditions. It takes no upload in parts, as of over 8 MiB."""

    def __init__(self, bucket):
        self._bucket, self._lock, self._generations = bucket, threading.Lock(), itertools.count(1)
        self.objects = {}

    def answer(self, method, path, headers, body):
        url = urlsplit(path)
        query = dict(parse_qsl(url.query))
        bucket, key = map(unquote, re.search(r"/b/([^/]+)/o/?(.*)", url.path).groups())
        with self._lock:
            if bucket != self._bucket:
                return _error(404, "The specified bucket does not exist.")
            if method == "POST":
                return self._upload(query, headers.get_param("boundary").encode(), body)
            if not key:
                return self._list(query.get("prefix", ""), query.get("delimiter"))
            if key not in self.objects:
                return _error(404, f"No such object: {bucket}/{key}")
            if method == "DELETE":
                del self.objects[key]
                return 204, {}, b""
            facts, content = self.objects[key]
            return (200, {}, content) if query.get("alt") == "media" else _json(facts)

    def _upload(self, query, boundary, body):
        described, content = (part.partition(b"\r\n\r\n")[2][:-2] for part in body.split(b"--" + boundary)[1:3])
        facts = json.loads(described)
        present = self.objects[facts["name"]][0]["generation"] if facts["name"] in self.objects else "0"
        if query.get("ifGenerationMatch", present) != present:
            return _error(412, "At least one of the pre-conditions you specified did not hold.")
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        facts |= {"generation": str(next(self._generations)), "updated": now}
        self.objects[facts["name"]] = (facts, content)
        return _json(facts)

    def _list(self, prefix, delimiter):
        rests = [key.removeprefix(prefix) for key in sorted(self.objects) if key.startswith(prefix)]
        deeper = {rest for rest in rests if delimiter and delimiter in rest}
        items = [self.objects[prefix + rest][0] for rest in rests if rest not in deeper]
        return _json({"items": items, "prefixes": sorted({f"{prefix}{rest.split('/')[0]}/" for rest in deeper})})


def _json(content, status=200):
    return status, {"Content-Type": "application/json"}, json.dumps(content).encode()


def _error(status, message):
    return _json({"error": {"code": status, "message": message}}, status)
