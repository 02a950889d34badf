"""/v1/completions, /v1/embeddings and /v1/models."""

import numpy as np
import openai
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from tests.support.apps import ASR, CHAT, events_of

BASE = "distilbert/distilgpt2"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "The tide came in, and the boats"


@pytest.mark.parametrize("name", [CHAT, BASE])
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_prompt_logprobs_equal_transformers(app, name, max_tokens):
    ids = AutoTokenizer.from_pretrained(name).encode(TEXT * 20)  # several chunks
    logits = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(torch.tensor([ids])).logits[0]
    expected = logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()
    body = {"model": name, "prompt": [ids, ids[:5]], "echo": True, "logprobs": 1, "max_tokens": max_tokens}
    long, short = (choice["logprobs"] for choice in app.post("/v1/completions", **body).json()["choices"])
    assert (long["token_logprobs"][0], long["top_logprobs"][0], len(long["tokens"])) == (
        None,
        None,
        len(ids) + max_tokens,
    )
    assert long["token_logprobs"][1 : len(ids)] == pytest.approx(expected, abs=0.03 if name == BASE else 1e-3)
    assert short["token_logprobs"][1:5] == pytest.approx(long["token_logprobs"][1:5], abs=1e-3)
    assert long["text_offset"][:3] == [0, 3, 8]


def test_lists_of_prompts_whole_and_streamed(app):
    body = {
        "model": "default",
        "prompt": [TEXT, "One, two,"],
        "n": 2,
        "seed": 1,
        "echo": True,
        "extra_body": {"min_tokens": 16},
    }
    whole = app.client.completions.create(**body)
    assert [choice.text[:8] for choice in whole.choices] == ["The tide"] * 2 + ["One, two"] * 2
    assert whole.usage.completion_tokens == 4 * 16
    chunks = [
        event["choices"][0] for event in events_of(app.post("/v1/completions", **body, min_tokens=16, stream=True))
    ]
    assert ["".join(c["text"] for c in chunks if c["index"] == i) for i in range(4)] == [c.text for c in whole.choices]


def test_a_base_model_completes_but_cannot_chat(app):
    assert app.client.completions.create(model=BASE, prompt=TEXT, temperature=0).choices[0].text.startswith(" ")
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        app.chat(model=BASE)


def test_embeddings_are_pooled_as_the_model_says(client):
    texts = ["A cat sat.", "The quarterly report is late again, says the office."]
    batch = AutoTokenizer.from_pretrained(EMBEDDER)(texts, padding=True, return_tensors="pt")
    summed = (AutoModel.from_pretrained(EMBEDDER)(**batch)[0] * batch.attention_mask[..., None]).sum(1)
    expected = torch.nn.functional.normalize(summed).detach().numpy()
    as_floats = client.embeddings.create(model="text-embedding-3-small", input=texts, encoding_format="float")
    lenient = openai.OpenAI(base_url=client.base_url, api_key="none")  # it asks for base64, and decodes it
    for reply in (as_floats, lenient.embeddings.create(model="default", input=texts)):
        assert np.allclose([each.embedding for each in reply.data], expected, atol=1e-5)
    assert (as_floats.model, as_floats.usage.prompt_tokens) == (EMBEDDER, batch.attention_mask.sum())
    assert len(lenient.embeddings.create(model="default", input="a", dimensions=8).data[0].embedding) == 8
    with pytest.raises(openai.BadRequestError, match="512 tokens"):
        client.embeddings.create(model="default", input="a " * 600)


def test_models(app):
    app.chat()
    listed = {model.id: model for model in app.client.models.list()}
    assert (listed[CHAT].state, listed[CHAT].runner, listed[ASR].kind) == ("ready", "fused", "transcription")
    assert app.client.models.retrieve(CHAT) == app.client.models.retrieve("gpt-4o-mini") == listed[CHAT]
    for request in (lambda: app.client.models.retrieve("no/such"), lambda: app.chat(model="not a model")):
        with pytest.raises(openai.NotFoundError) as raised:
            request()
        assert raised.value.code == "model_not_found"
    with pytest.raises(openai.BadRequestError, match="transcription model"):
        app.chat(model=ASR)
