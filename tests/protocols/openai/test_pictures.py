import pytest
from PIL import Image

from tests.support.apps import CHAT, VISION, user
from tests.support.files import about, plain, saved
from triptych.types import ChatRequest, Message, Picture

QUESTION = "What colour is this picture?"


def test_one_prompt_with_two_pictures_gets_two_answers_from_the_vision_model(app):
    for colour in ("red", "blue"):
        reply = app.chat(about(QUESTION, plain(colour)), model=CHAT)
        assert (reply.model, colour in reply.choices[0].message.content.lower()) == (VISION, True)


def test_a_follow_up_encodes_only_the_new_picture(app, monkeypatch):
    model, encoded = app.backend("vision_model").engine.runner.spans._model, []
    encode = model.get_image_features
    monkeypatch.setattr(model, "get_image_features", lambda **inputs: encoded.append(1) or encode(**inputs))
    chat = about(QUESTION, plain("green"))
    chat += [app.chat(chat).choices[0].message, *about("And this one?", plain("yellow"))]
    chat += [app.chat(chat).choices[0].message, *user("Thank you.")]
    app.chat(chat)
    app.chat([{"role": "system", "content": "A new start misses the prefix cache."}, *chat])
    assert len(encoded) == 2


def test_detail_chooses_the_tiling(app):
    def tokens(detail):
        part = {
            "type": "input_image",
            "image_url": about("", plain("red", (900, 200)))[0]["content"][0]["image_url"]["url"],
        }
        return app.client.responses.input_tokens.count(input=user([part | {"detail": detail}])).input_tokens

    assert tokens("low") == tokens("auto") < 100 < tokens("high") / 3


def test_tiles_and_their_text_are_the_processors_own(app):
    prompter = app.backend("vision_model")._prompter

    image = Image.new("RGB", (900, 500), "red")
    prompt, _ = prompter.fit(ChatRequest((Message("user", ("Look:", Picture(saved(image), "high"), " and?")),)))
    processor = prompter.pictures._processor
    expected = processor(text="<|im_start|>User: Look:<image> and?<end_of_utterance>\nAssistant:", images=[image])
    assert list(prompt.token_ids) == expected["input_ids"][0]
    assert len(prompt.spans) == len(expected["pixel_values"][0])


@pytest.mark.parametrize(
    "url", [__file__, f"file://{__file__}", "data:image/png;base64,AAAA", "data:image/png;base64,@", ""]
)
def test_what_is_no_picture_or_names_a_file_is_refused(app, url):
    response = app.post(messages=user([{"type": "image_url", "image_url": {"url": url}}]))
    assert (response.status_code, response.json()["error"]["param"]) == (400, "messages[0].content[0].image_url.url")


def test_both_pages_of_a_tiff_reach_the_model(app):
    red, blue = (Image.new("RGB", (96, 64), colour) for colour in ("red", "blue"))
    asked = (
        about("Which colours?", saved(red, "TIFF", save_all=True, append_images=[blue])),
        about("Which colours?", saved(red), saved(blue)),
    )
    scanned, separate = (app.chat(messages, model=VISION, max_tokens=4) for messages in asked)
    assert (scanned.usage.prompt_tokens, scanned.choices[0].message) == (
        separate.usage.prompt_tokens,
        separate.choices[0].message,
    )
