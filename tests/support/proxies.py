"""A real nginx on loopback."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.apps import ROOT, App, eventually, free_port

[DOCUMENTED] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
LOCATIONS = {
    "documented": DOCUMENTED,
    # With nothing else said, nginx sends the app's own address as the Host header.
    "keeping": "location /ai/ { proxy_pass http://127.0.0.1:7860; }",
    "stripping": "location /ai/ { proxy_pass http://127.0.0.1:7860/; }",
}
CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{ listen 127.0.0.1:{port}; location / {{ return 404; }} {location} }}
}}
"""


@contextmanager
def proxied(app, kind):
    """`app` as it is seen through nginx, under /ai and by another name than its own."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    if not program:
        (pytest.fail if os.getenv("CI") else pytest.skip)("needs nginx")
    port, location = free_port(), LOCATIONS[kind].replace("http://127.0.0.1:7860", app.url)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(CONFIG.format(port=port, location=location))
        process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])

        def is_up():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(is_up)
            yield App(f"http://localhost:{port}/ai", app.client.api_key, server=app.server)
        finally:
            process.terminate()
            process.wait()
