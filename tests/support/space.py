"""A ZeroGPU Space: the real `spaces` package, a mock of its scheduler, and no card."""

from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

from tests.support.apps import spawned
from tests.support.servers import serving

JSON = {"Content_Type": "application/json"}


class Scheduler:
    """`refusal` answers in place of a grant."""

    def __init__(self):
        self.grants, self.releases, self.pids, self.refusal = [], [], [], None

    def respond(self, request):
        url = urlsplit(request.path)
        asked = dict(parse_qsl(url.query))
        if url.path == "/schedule":
            if self.refusal:
                return self.refusal(request)
            self.grants.append(asked.get("token"))
            return request.reply({"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "a", "allowToken": "b"}, **JSON)
        if url.path == "/allow":
            self.pids.append(int(asked["pid"]))
        if url.path == "/release":
            self.releases.append(asked["fail"] == "true")
        request.reply({}, **JSON)


@contextmanager
def space(folder, *flags):
    scheduler = Scheduler()
    (folder / "cgroup").write_text("0::/\n")
    with serving(scheduler.respond) as server:
        env = {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": server.url,
            "ZEROGPU_MMAP_AUTOPRUNE_PATTERN": str(folder / "nothing/*"),  # or it deletes the cached weights
            "ZEROGPU_OFFLOAD_DIR": str(folder / "tensors"),
            "ZEROGPU_PROC_SELF_CGROUP_PATH": str(folder / "cgroup"),
        }
        with spawned(*flags, program=("-m", "tests.support.no_card"), env=env) as app:
            app.scheduler = scheduler
            yield app
