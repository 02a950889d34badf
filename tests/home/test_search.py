import pytest

from tests.support.histories import ids, put, save, turn
from triptych.home import erasing
from triptych.home.history import History
from triptych.home.records import Change

TEXTS = {
    "english": 'The "quick" fox AND a dog\'s 100% C++ (x*y) snake_case',
    "japanese": "東京都の天気は晴れです",
    "german": "Die Straße nach Köln",
    "greek": "ΟΔΥΣΣΕΥΣ και Привет",
    "hindi": "नमस्ते दुनिया 😀",
}


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("home"))
    for name, text in TEXTS.items():
        save(history, name, "Hello", text)
    return history


@pytest.mark.parametrize(
    ("expected", "queries"),
    [
        (
            "english",
            ["UIC", "dog fox", "fox hello", '"quick"', '"', "0%", "c++", "(x*", "AND", "e_c", "g's", "\uff46ox"],
        ),
        ("japanese", ["京", "天気", "京都の天", "晴れ\u3000東京"]),
        ("german", ["STRASSE", "straße", "KO\u0308LN", "ö"]),
        ("greek", ["οδυσσευς", "РИВЕ"]),
        ("hindi", ["नमस्", "😀"]),
        (None, ["fox 東京", "fox OR zebra", "qu*", "q_ick", "f%x", "words:fox", "NEAR(fox)", "^the", "-fox", "\ud83d"]),
    ],
)
def test_any_script_any_part_any_order_and_no_syntax(texts, expected, queries):
    for query in queries:
        assert ids(texts.summaries(query)) == texts.ids_with(query) == [expected] * bool(expected), query


def test_every_piece_of_a_text_finds_it(texts):
    for name, text in TEXTS.items():
        for piece in {text[start : start + 1 + start % 4] for start in range(len(text))} | {text[-1]}:
            assert name in ids(texts.summaries(f"{piece}\0")), piece


def test_the_words_must_be_on_one_line_of_versions(history):
    save(history, "a", "fruit", "ß" * 40 + " an apple a day", name="Orchard", title="Growing")
    history.write([put("turns", turn("newer", "a", "a pear", "a.0", 5))])

    def match(words):
        return [each["match"] for each in history.summaries(words)]

    assert match("pear orchard") == [{"turn": "newer", "hidden": "", "excerpt": "a pear"}]
    assert match("day apple fruit") == [{"turn": "a.1", "hidden": "a.1", "excerpt": f"…{'ß' * 12} an apple a day"}]
    assert match("growing") == [{"turn": "", "hidden": "", "excerpt": ""}]
    assert match("apple pear") == []


def test_the_index_follows_every_change(history):
    save(history, "a", [{"type": "file", "file": {"filename": "budget.xlsx"}}])

    def found(*words):
        assert [bool(history.summaries(each)) for each in words] == [bool(history.ids_with(each)) for each in words]
        return [each for each in words if history.summaries(each)]

    history.write([put("turns", turn("t", "a", "growing", "a.0", isUnfinished=True))])
    assert found("budget", "growing", "grown") == ["budget", "growing"]
    erasing.tidy(history.database)
    history.write([put("turns", turn("t", "a", "grown", "a.0"))])
    history.update("a", name="Named")
    assert found("growing", "grown", "named") == ["grown", "named"]
    history.write([Change("turns", "t", None)])
    assert found("budget", "grown") == ["budget"]
    with history.database.writing() as connection:
        connection.execute("INSERT INTO word_index (word_index, rank) VALUES ('integrity-check', 1)")
