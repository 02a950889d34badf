"""Records as the page writes them."""

from triptych.home.history import new_summary
from triptych.home.records import Change


def summary(own, **fields):
    return new_summary(**{"id": own, "updated": 1} | fields)


def turn(own, conversation, text, parent="", created=0, **fields):
    message = {"role": "user", "content": text}
    whole = {"id": own, "conversation": conversation, "parent": parent, "created": created, "message": message}
    return whole | {"details": {}, "files": []} | fields


def put(table, record, base=None):
    return Change(table, record["id"], record, base)


def save(history, own, *texts, files=(), **fields):
    """A conversation of one line, whose turns are `own.0`, `own.1` and so on."""
    turns = [
        turn(f"{own}.{at}", own, text, f"{own}.{at - 1}" if at else "", at, files=list(files))
        for at, text in enumerate(texts)
    ]
    history.write([*(put("turns", each) for each in turns), put("conversations", record := summary(own, **fields))])
    return record


def ids(records):
    return [each["id"] for each in records]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
