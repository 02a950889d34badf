"""Draws and speaks the page's examples, which live in the package so that a wheel has them."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import triptych
from triptych.ui.tabs import RECORDINGS

STATIC = Path(triptych.__file__).parent / "ui" / "static" / "examples"
SIZE = (1024, 768)  # saved at half this, which smooths the edges


def house(draw: ImageDraw.ImageDraw) -> None:
    draw.rectangle((0, 0, 1024, 560), "#9fd4f5")
    draw.rectangle((0, 560, 1024, 768), "#5fae56")
    draw.ellipse((820, 60, 960, 200), "#ffd43b")
    draw.rectangle((220, 360, 580, 640), "#d9483b")
    draw.polygon([(180, 360), (400, 170), (620, 360)], "#4a3b35")
    draw.rectangle((360, 490, 440, 640), "#5b3a21")
    for left in (255, 470):
        draw.rectangle((left, 410, left + 75, 485), "#eaf6ff", "white", 6)
    draw.rectangle((775, 470, 815, 640), "#6b4423")
    draw.ellipse((690, 290, 900, 520), "#2f7d3a")


def sign(draw: ImageDraw.ImageDraw) -> None:
    draw.rectangle((0, 0, *SIZE), "#e9e2d5")
    draw.rounded_rectangle((110, 150, 914, 618), 40, "#0f5c56", "white", 14)
    draw.text((512, 320), "FRESH BREAD", "white", ImageFont.load_default(112), "mm")
    draw.text((512, 470), "Open 7 to 3", "#ffe08a", ImageFont.load_default(84), "mm")


def chart(draw: ImageDraw.ImageDraw) -> None:
    font = ImageFont.load_default(52)
    draw.text((512, 60), "Fruit sold today", "black", font, "mm")
    bars = [("Apples", 40, "#d9483b"), ("Pears", 25, "#8bbf3f"), ("Plums", 70, "#7a4fa3")]
    for position, (name, count, colour) in enumerate(bars):
        middle = 240 + 272 * position
        draw.rectangle((middle - 85, 650 - 6 * count, middle + 85, 650), colour)
        draw.text((middle, 612 - 6 * count), str(count), "black", font, "mm")
        draw.text((middle, 700), name, "black", font, "mm")
    draw.line((90, 650, 934, 650), "black", 5)


if __name__ == "__main__":
    for paint in (house, sign, chart):
        image = Image.new("RGB", SIZE, "white")
        paint(ImageDraw.Draw(image))
        image.reduce(2).quantize(64).save(STATIC / f"{paint.__name__}.png", optimize=True)
    for file_name, words in RECORDINGS:
        triptych.speak(words).save(STATIC / file_name)
