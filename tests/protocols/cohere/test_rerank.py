"""Reranking and embedding, against sentence-transformers itself."""

import json
import shutil

import cohere
import numpy as np
import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoTokenizer

import triptych
from tests.support.checkpoints import Waiter
from triptych.models.hub import Checkpoint
from triptych.models.names import Source

RERANKER, EMBEDDER = "cross-encoder/ms-marco-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "What is the capital of France?"
DOCUMENTS = ["Berlin is large.", "Paris is the capital of France.", "", "France exports cheese."]
LONG = "The river runs past the old mill. " * 90


def folder_of(name):
    return str(Checkpoint(Source(name)).fetch_weights(Waiter()))


@pytest.fixture(scope="module")
def cross_encoder(app):
    return CrossEncoder(folder_of(RERANKER))


def test_scores_are_the_librarys_by_both_of_coheres_clients(app, cross_encoder):
    expected = cross_encoder.predict([(QUERY, each) for each in DOCUMENTS])
    for client in (cohere.Client("none", base_url=app.url), cohere.ClientV2("none", base_url=app.url)):
        results = client.rerank(model="rerank-v3.5", query=QUERY, documents=DOCUMENTS, top_n=3).results
        assert [each.index for each in results] == np.argsort(-expected)[:3].tolist()
        assert np.allclose([each.relevance_score for each in results], np.sort(expected)[::-1][:3], atol=1e-4)


def test_jinas_shape_and_documents_with_fields(app):
    documents = [{"text": "Cheese."}, {"text": "It is Paris.", "id": 7}]
    reply = app.post("/v1/rerank", model="jina-reranker-v2-base-multilingual", query=QUERY, documents=documents).json()
    assert (reply["model"], reply["results"][0]["document"]) == (RERANKER, documents[1])
    assert reply["usage"]["total_tokens"] > 20
    titled = [{"title": "Cheese"}, {"title": "Paris, the capital"}]
    ranked = app.post("/v1/rerank", query=QUERY, documents=titled, rank_fields=["title"], return_documents=False)
    assert [sorted(each) for each in ranked.json()["results"]] == [["index", "relevance_score"]] * 2
    assert "'documents[0]' has no text" in app.post("/v1/rerank", query=QUERY, documents=titled).json()["message"]
    both = {"title": "T", "text": "Body"}
    [kept] = app.post("/v1/rerank", query=QUERY, documents=[both], rank_fields=["title"]).json()["results"]
    assert kept["document"] == both
    assert app.post("/v1/rerank", query=QUERY, documents=[]).json()["results"] == []


def test_a_long_document_is_cut_as_the_library_cuts_it_or_refused(app, cross_encoder):
    def score(text, **options):
        return app.post("/v1/rerank", query=QUERY, documents=[text], **options).json()["results"][0]["relevance_score"]

    assert score(LONG) == pytest.approx(cross_encoder.predict([(QUERY, LONG)])[0], abs=1e-4)
    assert score("The river runs. Paris is the capital.", max_tokens_per_doc=4) == pytest.approx(
        score("The river runs.")
    )
    refusal = app.post("/v1/rerank", query=QUERY, documents=["Short", LONG], truncate=False)
    assert (refusal.status_code, "document 1 has" in refusal.text) == (400, True)


def test_rerank_in_python(library):
    [best] = triptych.rerank(QUERY, DOCUMENTS, top_n=1)
    assert (best.index, best.document, best.score > 0) == (1, DOCUMENTS[1], True)


def test_each_kind_of_model_is_refused_as_the_other(library, tmp_path):
    shutil.copytree(folder_of(RERANKER), tmp_path / "cross")
    shutil.copytree(folder_of(EMBEDDER), tmp_path / "plain")
    for name in (RERANKER, tmp_path / "cross"):
        with pytest.raises(triptych.InvalidRequestError, match="rerank"):
            triptych.embed("A cat", model=name)
    with pytest.raises(triptych.InvalidRequestError, match="not a reranking model"):
        triptych.rerank(QUERY, DOCUMENTS, model=tmp_path / "plain")


def test_embeddings_equal_the_librarys_with_its_prompts(library, tmp_path):
    folder = shutil.copytree(folder_of(EMBEDDER), tmp_path / "prompted")
    prompts = {"query": "query: ", "document": "passage: ", "usual": "text: "}
    (folder / "config_sentence_transformers.json").write_text(
        json.dumps({"prompts": prompts, "default_prompt_name": "usual"})
    )
    model, texts = SentenceTransformer(str(folder)), ["A cat", LONG, " Tax law\n"]
    for input_type, encode in {
        None: model.encode,
        "query": model.encode_query,
        "passage": model.encode_document,
    }.items():
        ours = triptych.embed(texts, model=folder, input_type=input_type, truncate=True)
        assert np.allclose(ours, encode(texts), atol=1e-5), input_type


def test_a_text_past_the_librarys_cut_is_read_whole_until_the_model_cannot(library):
    model, text = SentenceTransformer(folder_of(EMBEDDER)), LONG[:1300] + "It is all about tax law. " * 20
    cut = model.encode(text)
    model.max_seq_length = 512
    assert np.allclose(triptych.embed(text), model.encode(text), atol=1e-5)
    assert not np.allclose(triptych.embed(text), cut, atol=1e-3)
    with pytest.raises(triptych.ContextLengthError, match=r"Input 1 has 722 tokens.*'truncate'"):
        triptych.embed(["A cat", LONG])


def test_only_the_models_own_token_ids_are_embedded(app):
    own = AutoTokenizer.from_pretrained(EMBEDDER).encode("hello world")
    by_ids, mixed, by_text = (
        app.post("/v1/embeddings", input=each).json()["data"] for each in (own, [own, "a"], "hello world")
    )
    for vectors in (by_ids, mixed):
        assert np.allclose(vectors[0]["embedding"], by_text[0]["embedding"], atol=1e-5)
    refusal = app.post("/v1/embeddings", input=[[15339, 1917]])  # tiktoken's, which are words to this model too
    assert (refusal.status_code, "check_embedding_ctx_length" in refusal.text) == (400, True)
