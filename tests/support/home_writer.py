"""`home_writer.py HOME NAME [COUNT [BYTES]]` saves turns, and prints each once it is saved."""

import itertools
import sys
from pathlib import Path

from triptych.home.database import HomeError
from triptych.home.history import History, new_summary


def attachment(name, size):
    return name.encode().ljust(size, b".")


if __name__ == "__main__":
    home, writer, count, size = [*sys.argv[1:], *("0", "100")[len(sys.argv) - 3 :]]
    history = History(Path(home))
    for at in range(int(count)) if int(count) else itertools.count():
        name = f"{writer}-{at}"
        file = {"type": "file", "file": {"filename": name, "file_data": attachment(name, int(size))}}
        message = {"role": "user", "content": [file, {"type": "text", "text": "word " * (int(size) // 5)}]}
        try:
            history.add_turn(new_summary(id="shared"), writer, message, id=name)
            print(name, flush=True)
            history.add_turn(passing := new_summary(), "", message)
            history.destroy(passing["id"])
        except HomeError as error:
            sys.exit(str(error))
