"""Real clients, unchanged, on real tasks: pip install langchain-openai openai-agents "lm-eval[api]"."""

import asyncio
import json

import pydantic
import pytest
from huggingface_hub import InferenceClient

from tests.support.apps import CHAT, user

pytestmark = pytest.mark.heavy
LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def get_temperature(city: str) -> str:
    """Get the current temperature in a city."""
    return f"It is 17 degrees in {city}."


def test_langchain(app):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    class Person(pydantic.BaseModel):
        name: str
        age: int

    model = ChatOpenAI(base_url=f"{app.url}/v1", api_key="none", model=LARGER, temperature=0, max_tokens=120)
    assert model.with_structured_output(Person).invoke("Extract as JSON: Ann is 31.") == Person(name="Ann", age=31)
    thermometer = tool(get_temperature)
    with_tools, messages = model.bind_tools([thermometer]), user("What is the temperature in Oslo?")
    asked = with_tools.invoke(messages)
    assert asked.tool_calls[0]["args"] == {"city": "Oslo"}
    assert "17" in with_tools.invoke([*messages, asked, thermometer.invoke(asked.tool_calls[0])]).content


def test_the_agents_sdk(app):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel(LARGER, AsyncOpenAI(base_url=f"{app.url}/v1", api_key="none"))
    settings = agents.ModelSettings(temperature=0, max_tokens=120)
    agent = agents.Agent("helper", model=model, model_settings=settings, tools=[agents.function_tool(get_temperature)])
    assert "17" in asyncio.run(agents.Runner.run(agent, "What is the temperature in Oslo?")).final_output


def test_inference_client(app):
    client = InferenceClient(base_url=f"{app.url}/v1", api_key="none")
    options = {"messages": user("What is the capital of France?"), "max_tokens": 20, "temperature": 0}
    whole = client.chat_completion(**options).choices[0].message.content
    assert "Paris" in whole
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in client.chat_completion(**options, stream=True))
        == whole
    )


def test_lm_eval_scores_as_its_own_back_end_does(app, tmp_path):
    import lm_eval

    facts = {
        "Grass is": "green",
        "Snow is": "white",
        "Coal is": "black",
        "Blood is": "red",
        "A lemon is": "yellow",
        "A frog is": "green",
    }
    colours = sorted(set(facts.values()))
    rows = [{"start": start, "answer": colours.index(colour)} for start, colour in facts.items()]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "colours",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "{{start}}",
        "doc_to_target": "answer",
        "doc_to_choice": colours,
        "metric_list": [{"metric": "acc"}],
    }
    back_ends = {
        "hf": {"pretrained": CHAT, "dtype": "float32"},
        "local-completions": {"model": CHAT, "base_url": f"{app.url}/v1/completions"},
    }
    own, ours = (
        lm_eval.simple_evaluate(name, arguments, tasks=[dict(task)], device="cpu")
        for name, arguments in back_ends.items()
    )
    scores = [
        [score for row in each["samples"]["colours"] for score, _ in row["filtered_resps"]] for each in (own, ours)
    ]
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)
    assert ours["results"]["colours"]["acc,none"] == own["results"]["colours"]["acc,none"]
