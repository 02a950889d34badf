"""Agents and their frameworks, unchanged. docs/development.md says what to install."""

import json
import os
import subprocess
from pathlib import Path

import pydantic
import pytest

from tests.heavy.test_clients import get_temperature
from tests.protocols.openai.test_response_tools import calling
from tests.support.apps import launched, user
from tests.support.scripting import Script

GRANITE, SMOL3 = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"
QUESTION = "What is the temperature in Oslo?"
NPM_CLIENTS = os.getenv("NPM_CLIENTS")
QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER", "DO_NOT_TRACK")

pytestmark = pytest.mark.heavy
needs_npm = pytest.mark.skipif(not NPM_CLIENTS, reason="NPM_CLIENTS is not set")


class Weather(pydantic.BaseModel):
    city: str
    degrees: int


@pytest.fixture(scope="module")
def granite():
    with launched(chat_model=GRANITE, quantization="int8", tabs="chat") as app:
        yield app


def run(*command, home, cwd=None, **variables):
    path = f"{NPM_CLIENTS}/node_modules/.bin{os.pathsep}{os.environ['PATH']}"
    env = {"HOME": str(home), "PATH": path, **dict.fromkeys(QUIET, "1"), **variables}
    done = subprocess.run(command, env=env, cwd=cwd or home, input="", capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def claude(app, home, prompt):
    variables = {"ANTHROPIC_BASE_URL": app.url, "ANTHROPIC_API_KEY": "none", "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "200"}
    return json.loads(run("claude", "-p", prompt, "--output-format", "json", home=home, **variables))


def codex(app, home, model, prompt):
    settings = (
        "model_provider=triptych",
        f'model_providers.triptych={{name="Triptych", base_url="{app.url}/v1"}}',
        *(f"{name}=false" for name in ("check_for_update_on_startup", "analytics.enabled", "feedback.enabled")),
        *(f"features.{name}=false" for name in ("plugins", "apps")),
    )
    flags = [each for setting in settings for each in ("-c", setting)]
    return run(
        "codex", "exec", "--skip-git-repo-check", "-s", "workspace-write", "-m", model, *flags, prompt, home=home
    )


def calls_once(app, monkeypatch, call):
    """A small model seldom picks an agent's tool, so it is made to. It answers once the prompt holds that call."""
    backend = app.backend()
    script, chat = Script(backend, monkeypatch), backend.chat

    def scripted(request, stream):
        script("Done." if any(message.tool_calls for message in request.messages) else call)
        chat(request, stream)

    monkeypatch.setattr(backend, "chat", scripted)
    return script


@pytest.mark.parametrize("model", [GRANITE, SMOL3])
def test_a_tool_loop_in_the_models_own_format(model):
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    described = {"name": "get_temperature", "description": get_temperature.__doc__, "parameters": city}
    options = {"tools": [{"type": "function", "function": described}], "max_tokens": 400}
    options["reasoning_effort"] = "none"  # when SmolLM3 reasons about a result, it tends to call again
    with launched(chat_model=model, quantization="int8" if model == GRANITE else "int4", tabs="chat") as app:
        asked = app.chat(QUESTION, **options).choices[0].message
        [call] = asked.tool_calls
        result = get_temperature(**json.loads(call.function.arguments))
        messages = [*user(QUESTION), asked.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": result}]
        assert "17" in app.chat(messages, **options).choices[0].message.content
        tokens = app.post("/tokenize", messages=messages, tools=options["tools"]).json()["tokens"]
        assert "You can call functions" not in app.post("/detokenize", tokens=tokens).json()["prompt"]


@pytest.mark.parametrize("door", ["chat", "responses", "messages"])
def test_pydantic_ai(granite, door):
    from pydantic_ai import Agent, NativeOutput
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=f"{granite.url}/v1", api_key="none")
    model = {
        "chat": OpenAIChatModel("default", provider=provider),
        "responses": OpenAIResponsesModel("default", provider=provider),
        "messages": AnthropicModel("default", provider=AnthropicProvider(base_url=granite.url, api_key="none")),
    }[door]
    agent = Agent(model, tools=[get_temperature], model_settings={"temperature": 0, "max_tokens": 120})
    assert "17" in agent.run_sync(QUESTION).output
    if door != "messages":  # where it allows this only for Claude's names
        assert agent.run_sync(QUESTION, output_type=NativeOutput(Weather)).output == Weather(city="Oslo", degrees=17)


@pytest.mark.parametrize("door", ["ollama", "anthropic"])
def test_langchain(granite, door):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.tools import tool
    from langchain_ollama import ChatOllama

    common = {"model": "default", "base_url": granite.url, "temperature": 0}
    model = ChatOllama(**common) if door == "ollama" else ChatAnthropic(**common, api_key="none", max_tokens=120)
    assert model.with_structured_output(Weather).invoke("It is 17 degrees in Oslo.") == Weather(city="Oslo", degrees=17)
    thermometer = tool(get_temperature)
    with_tools = model.bind_tools([thermometer])
    first, *more = with_tools.stream(QUESTION)
    asked = sum(more, first)
    assert asked.tool_calls[0]["args"] == {"city": "Oslo"}
    assert "17" in with_tools.invoke([*user(QUESTION), asked, thermometer.invoke(asked.tool_calls[0])]).text


@needs_npm
def test_the_vercel_ai_sdk(granite, tmp_path):
    (tmp_path / "node_modules").symlink_to(Path(NPM_CLIENTS, "node_modules"))
    (tmp_path / "vercel.mjs").write_text(Path(__file__).with_name("vercel.mjs").read_text())
    texts = json.loads(run("node", "vercel.mjs", f"{granite.url}/v1", "default", home=tmp_path))
    assert ["17" in text for text in texts] == [True] * 3


@needs_npm
def test_claude_code_reads_a_file(granite, tmp_path, monkeypatch):
    (tmp_path / "note.txt").write_text("marmalade")
    script = calls_once(granite, monkeypatch, calling("Read", file_path=str(tmp_path / "note.txt")))
    assert claude(granite, tmp_path, "Read note.txt")["result"] == "Done."
    assert "marmalade" in script.prompt


@needs_npm
@pytest.mark.parametrize(
    ("model", "call"),
    [
        ("default", calling("exec_command", cmd="echo marmalade > note.txt")),
        (
            "gpt-5.5",
            calling("apply_patch", input="*** Begin Patch\n*** Add File: note.txt\n+marmalade\n*** End Patch\n"),
        ),
    ],
    ids=["function", "custom"],
)
def test_codex_writes_a_file(granite, tmp_path, monkeypatch, model, call):
    calls_once(granite, monkeypatch, call)
    assert codex(granite, tmp_path, model, "Write note.txt").strip() == "Done."
    assert (tmp_path / "note.txt").read_text() == "marmalade\n"


@needs_npm
def test_claude_code_on_real_weights_pays_once_for_its_prompt(granite, tmp_path):
    first, second = (claude(granite, tmp_path, "What is the capital of France?") for _ in range(2))
    assert not first["is_error"]
    assert second["usage"]["cache_read_input_tokens"] > 10 * second["usage"]["input_tokens"]


@needs_npm
def test_codex_on_real_weights(granite, tmp_path):
    assert codex(granite, tmp_path, "default", "What is the capital of France?").strip()
