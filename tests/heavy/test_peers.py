"""With real peers on loopback: Ray Serve, FastChat and llama-server. docs/development.md says how to get them."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
import openai
import psutil
import pytest

from tests.protocols.openai.test_tools import WEATHER
from tests.support.apps import CHAT, ENDLESS, App, eventually, free_port, launched, user
from triptych.protocols.fastchat import heartbeat

pytestmark = pytest.mark.heavy


def from_environment(name):
    return os.getenv(name) or pytest.skip(f"set {name}")


@contextmanager
def process(*command, port, **options):
    def listening():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}/health").status_code != 503

    started = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], **options)
    try:
        eventually(listening, 120)
        yield f"http://127.0.0.1:{port}"
    finally:
        started.kill()
        started.wait()


def test_a_real_llama_server_streams():
    command = (from_environment("LLAMA_SERVER"), "-m", from_environment("LLAMA_GGUF"))
    with process(*command, port=free_port()) as url, launched(remote_url=f"{url}/v1", tabs="chat") as app:
        chunks = list(app.chat("What is the capital of France?", stream=True, stream_options={"include_usage": True}))
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])
        assert chunks[-1].usage.prompt_tokens > 20
        assert app.chat("What is the capital of France?", stop=" Par").choices[0].message.content.endswith("is")


def test_a_real_llama_server_is_held_to_shapes_and_streams_arguments():
    command = (from_environment("LLAMA_SERVER"), "-m", from_environment("LLAMA_GGUF"), "-c", "512")
    with process(*command, port=free_port()) as url, launched(remote_url=f"{url}/v1", tabs="chat") as app:
        for asked in ({"guided_choice": ['"é|"']}, {"guided_json": {"const": "é|"}}, {"grammar": r'root ::= "\"é|\""'}):
            assert app.chat(extra_body=asked).choices[0].message.content.strip() == '"é|"'
            assert app.post("/v1/completions", prompt="Say:", **asked).json()["choices"][0]["text"].strip() == '"é|"'
        chunks = app.chat(
            "What is the weather like in Oslo right now?",
            tools=[WEATHER],
            tool_choice="required",
            max_tokens=60,
            stream=True,
        )
        pieces = [call.function.arguments for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
        assert (len(pieces) > 2, json.loads("".join(pieces))) == (True, {"city": "Oslo"})
        assert app.post(messages=user("a " * 600)).json()["error"]["code"] == "context_length_exceeded"


def test_fastchats_own_controller_and_front_end(tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 1)
    python, port = from_environment("FASTCHAT_PYTHON"), free_port()
    controller = f"http://127.0.0.1:{port}"
    front_end = (python, "-m", "fastchat.serve.openai_api_server", "--controller-address", controller)
    with (
        launched(fastchat_controller=controller, tabs="chat") as worker,
        process(*front_end, port=free_port(), cwd=tmp_path) as url,
    ):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
        for _ in range(2):  # the second controller starts empty
            with process(python, "-m", "fastchat.serve.controller", port=port, cwd=tmp_path):
                eventually(lambda: CHAT in httpx2.post(f"{controller}/list_models").json()["models"])
                chunks = client.chat.completions.create(
                    model=CHAT, messages=user("Name a fruit."), temperature=0, max_tokens=12, stream=True
                )
                text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
                assert text
                assert text == worker.chat("Name a fruit.").choices[0].message.content


def test_a_ray_replica_is_killed_under_load():
    import ray
    from ray import serve

    from triptych.cluster import build

    def replicas():
        return [
            each
            for each in psutil.Process().children(recursive=True)
            if each.is_running() and ":api" in " ".join(each.cmdline()[:1])
        ]

    def outcome(chunks):
        try:
            return list(chunks)[-1].choices[0].finish_reason
        except Exception:
            return "error"

    port = free_port()
    ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="127.0.0.1", object_store_memory=200 << 20)
    try:
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(build({"min_replicas": "2", "chat_model": CHAT, "device": "cpu"}))
        app = App(f"http://127.0.0.1:{port}")
        previous = None
        for _ in range(8):
            previous = app.client.responses.create(
                model="default", input="Hi", max_output_tokens=2, previous_response_id=previous
            ).id
        with launched(remote_url=f"{app.url}/v1", tabs="chat") as page:
            assert page.chat().choices[0].message.content

        streams = [
            app.chat(f"Count from {number}.", stream=True, **ENDLESS | {"max_tokens": 150}) for number in range(8)
        ]
        victim, _ = replicas()
        victim.kill()
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(outcome, streams)) == {"error", "length"}
        assert all(app.chat(max_tokens=2).choices for _ in range(4))

        def running():
            return serve.status().applications["default"].deployments["api"].replica_states.get("RUNNING")

        eventually(lambda: len(replicas()) == 2 and running() == 2, 180)
    finally:
        serve.shutdown()
        ray.shutdown()
