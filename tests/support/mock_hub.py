"""A Hugging Face Hub on loopback, for the real client to talk to."""

import hashlib
import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from tests.support.servers import serving

COMMIT = "c0" * 20


def etag_of(name, data):
    if name.endswith((".safetensors", ".bin", ".onnx")):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub:
    """`repos` maps an id to its files. `faults` maps a pattern for "METHOD path" to what answers in the Hub's place."""

    def __init__(self):
        self.repos, self.faults, self.calls = {}, {}, []
        self.stalled, self.released = threading.Event(), threading.Event()

    def publish(self, repo, folder):
        self.repos[repo] = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}

    def downloads(self):
        return sorted(call.rpartition("/")[2] for call in self.calls if re.match("GET .*/resolve/", call))

    def silence(self, request):
        self.stalled.set()
        self.released.wait()

    def half_then_stall(self, request):
        self._send_file(request, midway=self.silence)

    def respond(self, request):
        request.path = unquote(urlsplit(request.path).path)
        self.calls.append(call := f"{request.command} {request.path}")
        if fault := next((fault for pattern, fault in self.faults.items() if re.search(pattern, call)), None):
            return fault(request)
        if "/resolve/" in request.path:
            return self._send_file(request)
        asked = re.fullmatch(r"/api/models/([^/]+/[^/]+)(/tree/.*|/revision/.*)?", request.path)
        if not asked or asked[1] not in self.repos:
            return request.reply({}, 404, X_Error_Code="RepoNotFound")
        if "/tree/" not in request.path:
            return request.reply({"id": asked[1], "sha": COMMIT})
        files = self.repos[asked[1]].items()
        request.reply([{"type": "file", "path": n, "size": len(data), "oid": etag_of("", data)} for n, data in files])

    def _send_file(self, request, midway=None):
        repo, name = re.fullmatch(r"/(.+)/resolve/[^/]+/(.+)", request.path).groups()
        if (data := self.repos.get(repo, {}).get(name)) is None:
            return request.reply(b"", 404, X_Error_Code="EntryNotFound")
        request.reply(X_Repo_Commit=COMMIT, ETag=f'"{etag_of(name, data)}"', Content_Length=len(data))
        if request.command == "GET":
            request.wfile.write(data[: len(data) // 2])
            if midway:
                midway(request)
            request.wfile.write(data[len(data) // 2 :])


@contextmanager
def mock_hub():
    hub = MockHub()
    with serving(hub.respond) as server:
        hub.url = server.url
        try:
            yield hub
        finally:
            hub.released.set()
