"""The time to the first token on a picture, and on a follow-up.

python benchmarks/pictures.py
"""

import base64
import io

from PIL import Image
from timing import Server, started, user


def main() -> None:
    with started("--device", "cpu") as (url, _):
        server = Server(f"{url}/v1", "default")
        for _ in range(2):  # the first loads the model
            file = io.BytesIO()
            Image.effect_noise((48, 32), 80).resize((1800, 1200)).save(file, "JPEG")
            picture = {"url": f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"}
            chat = [user([{"type": "image_url", "image_url": picture}, {"type": "text", "text": "What is this?"}])]
            first = server.ask(chat, 12)
            second = server.ask([*chat, {"role": "assistant", "content": first.text}, user("What colour is it?")], 4)
    print(f"| First token on a picture, then on a follow-up | {first.first_token:.2f} s, {second.first_token:.2f} s |")


if __name__ == "__main__":
    main()
