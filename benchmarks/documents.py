"""How fast PDFs are read, and how much OCR gets right of their first pages once those are made to look scanned.

python benchmarks/documents.py FILE.pdf...
"""

import io
import os
import re
import sys
from pathlib import Path

import numpy as np
import pypdfium2 as pdfium
from PIL import Image, ImageFilter

from triptych.media.documents.contents import read_document, recognise_pages
from triptych.settings import Limits
from triptych.types import Document


def scanned(data: bytes) -> bytes:
    """The first page at 200 dpi, a little skewed, blurred and noisy."""
    image = pdfium.PdfDocument(data)[0].render(scale=200 / 72).to_pil().convert("L")
    image = image.rotate(0.7, Image.Resampling.BICUBIC, fillcolor=255).filter(ImageFilter.GaussianBlur(0.6))
    noisy = 0.92 * np.asarray(image) + np.random.default_rng(0).normal(0, 8, image.size[::-1])
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(output := io.BytesIO(), "PDF", resolution=200, quality=60)
    return output.getvalue()


def in_common(right: list[str], found: list[str]) -> int:
    """The length of their longest common subsequence."""
    row = np.zeros(len(found) + 1, int)
    for word in right:
        row[1:] = np.maximum.accumulate(np.maximum(row[1:], row[:-1] + [word == each for each in found]))
    return int(row[-1])


def spent() -> float:
    """Seconds of processor time, in the processes that read."""
    return os.times().children_user + os.times().children_system


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        data, began = path.read_bytes(), spent()
        pages = read_document(Document(data, path.name, "pdf"), Limits(), lambda: None).pages
        print(f"{path.name}: {len(pages)} pages in {spent() - began:.2f} s")
        scan, began = Document(scanned(data), path.name, "pdf"), spent()
        [text] = recognise_pages(scan, [0], Limits(), lambda: None)
        seconds, (right, found) = spent() - began, (re.findall(r"\w+", x or "") for x in (pages[0], text))
        print(f"  scanned: {in_common(right, found)} of {len(right)} words, in their order, in {seconds:.1f} s")


if __name__ == "__main__":
    main()
