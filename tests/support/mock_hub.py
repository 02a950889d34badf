"""A Hugging Face Hub on loopback, for the real client to talk to."""

import hashlib
import re
import threading
import time
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from tests.support.servers import serving

COMMIT = "c0" * 20
XET_CHUNK = 1 << 16


def etag_of(name, data):
    if name.endswith((".safetensors", ".bin", ".onnx", ".gguf")):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub:
    """`repos` maps an id to its files. `faults` maps a pattern for "METHOD path" to what answers in the Hub's place."""

    def __init__(self):
        self.repos, self.faults, self.calls = {}, {}, []
        self.heads, self.earlier = {}, {}  # each repository's newest commit, and the files of its older ones
        self.xet_files = None  # as a dict, weights go through Xet, and it holds them by their hashes
        self.stalled, self.released = threading.Event(), threading.Event()

    def publish(self, repo, folder):
        self.repos[repo] = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}

    def commit(self, repo, changes):
        """A new revision. A file that is None is deleted."""
        self.earlier[repo, self.heads.get(repo, COMMIT)] = self.repos[repo]
        self.repos[repo] = {name: data for name, data in (self.repos[repo] | changes).items() if data is not None}
        self.heads[repo] = f"d{len(self.earlier)}" * 20

    def _at(self, repo, revision):
        if (repo, revision) in self.earlier:
            return revision, self.earlier[repo, revision]
        return self.heads.get(repo, COMMIT), self.repos.get(repo, {})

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
        if re.match(r"/(xet|v\d)/", request.path):
            return self._as_xet(request)
        if "/resolve/" in request.path:
            return self._send_file(request)
        asked = re.fullmatch(r"/api/models/([^/]+/[^/]+)(/tree/.*|/revision/.*)?", request.path)
        if not asked or asked[1] not in self.repos:
            return request.reply({}, 404, X_Error_Code="RepoNotFound")
        commit, files = self._at(asked[1], request.path.rpartition("/")[2])
        if "/tree/" not in request.path:
            return request.reply({"id": asked[1], "sha": commit})
        request.reply([{"type": "file", "path": n, "size": len(d), "oid": etag_of("", d)} for n, d in files.items()])

    def _send_file(self, request, midway=None):
        repo, revision, name = re.fullmatch(r"/(.+)/resolve/([^/]+)/(.+)", request.path).groups()
        commit, files = self._at(repo, revision)
        if (data := files.get(name)) is None:
            return request.reply(b"", 404, X_Error_Code="EntryNotFound")
        headers = {"X_Repo_Commit": commit, "ETag": f'"{etag_of(name, data)}"', "Content_Length": len(data)}
        if self.xet_files is not None and name.endswith((".safetensors", ".gguf")):
            self.xet_files[etag_of(name, data)] = data
            headers |= {"X_Xet_Hash": etag_of(name, data), "X_Xet_Refresh_Route": f"{self.url}/xet/token"}
        request.reply(**headers)
        if request.command == "GET":
            request.wfile.write(data[: len(data) // 2])
            if midway:
                midway(request)
            request.wfile.write(data[len(data) // 2 :])

    def _as_xet(self, request):
        """Each file is one block of uncompressed chunks, which lies at /xet/block/HASH."""
        if request.path == "/xet/token":
            lasting = str(int(time.time()) + 3600)
            return request.reply({}, X_Xet_Cas_Url=self.url, X_Xet_Access_Token="t", X_Xet_Token_Expiration=lasting)
        digest = request.path.rpartition("/")[2]
        if request.path.startswith("/v2/") or (data := self.xet_files.get(digest)) is None:
            return request.reply({}, 404)
        chunks = [data[at : at + XET_CHUNK] for at in range(0, len(data), XET_CHUNK)]
        block = b"".join(2 * (b"\0" + len(chunk).to_bytes(3, "little")) + chunk for chunk in chunks)
        if request.path.startswith("/xet/block/"):
            return request.reply(block, 206, Content_Length=len(block))
        if int(re.search(r"\d+", request.headers.get("Range", "0"))[0]) >= len(data):
            return request.reply({}, 416)
        whole, url_range = {"start": 0, "end": len(chunks)}, {"start": 0, "end": len(block) - 1}
        terms = [{"hash": digest, "unpacked_length": len(data), "range": whole}]
        places = {digest: [{"range": whole, "url": f"{self.url}/xet/block/{digest}", "url_range": url_range}]}
        return request.reply({"offset_into_first_range": 0, "terms": terms, "fetch_info": places})


@contextmanager
def mock_hub():
    hub = MockHub()
    with serving(hub.respond) as server:
        hub.url = server.url
        try:
            yield hub
        finally:
            hub.released.set()
