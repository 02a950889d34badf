"""The page in Chromium, on the server's cores: its token rate against the API's, and switching conversations."""

import json
import shutil
import statistics
import time
from functools import partial

from features import FUNCTION, PARAGRAPH, rate, row
from playwright.sync_api import Page, sync_playwright
from timing import Server, essay, medians, started

CONVERSATIONS, LONG_ONES, TURNS = 500, 6, 200
# From the click to the paint of the conversation's end, and to that of every turn.
SWITCH = """async ([title, turns]) => {
    const began = performance.now();
    [...document.querySelectorAll(".saved .title")].find((each) => each.textContent.trim() === title).click();
    const shown = () => document.querySelectorAll(".thread .turn");
    const painted = async (count) => {
        do await new Promise(requestAnimationFrame);
        while (shown().length < count || !shown()[0].textContent.includes(title));
        await new Promise((resolve) => scheduler.postTask(resolve, {priority: "user-blocking"}));
        return performance.now() - began;
    };
    return [await painted(1), await painted(turns)];
}"""


def rate_in(page: Page) -> float:
    """The one that the page prints under the answer."""
    page.get_by_role("button", name="New chat").click()
    time.sleep(1.5)
    page.get_by_label("Message", exact=True).fill(essay("tides"))
    page.get_by_label("Message", exact=True).press("Enter")
    last = "document.querySelector('.turn:last-of-type .stats')?.textContent.match(/(\\d+) tokens/)?.[1]"
    return float(page.wait_for_function(last, polling=1000, timeout=300_000).json_value())


def rate_of(server: Server) -> float:
    time.sleep(1.5)  # for the browser to come to rest
    return rate(server, [essay("tides")], temperature=0.7, seed=1)


def library() -> bytes:
    def messages(number: int) -> list[dict[str, str]]:
        question = {"role": "user", "content": f"Conversation {number}."}
        answer = {"role": "assistant", "content": f"{PARAGRAPH}\n\n- **One**\n- Two\n\n```python\n{FUNCTION}```"}
        return [question, answer] * (TURNS // 2 if number < LONG_ONES else 3)

    now = 1000 * time.time()
    listed = [{"messages": messages(number), "updated": now - number * 2e7} for number in range(CONVERSATIONS)]
    return json.dumps({"format": "triptych-conversations", "version": 1, "conversations": listed}).encode()


def switching(page: Page) -> list[list[float]]:
    file = {"name": "all.json", "mimeType": "application/json", "buffer": library()}
    page.get_by_label("Conversation file").set_input_files(file)
    titles = [f"Conversation {number}." for number in range(LONG_ONES)]
    for title in titles:  # the server renders imported answers once
        page.get_by_role("button", name=title).click()
        page.wait_for_function(f"document.querySelectorAll('.thread .code').length === {TURNS // 2}")
    time.sleep(3)
    page.reload()
    page.locator(".thread .code").first.wait_for()
    time.sleep(2)
    return [page.evaluate(SWITCH, [title, TURNS]) for title in titles * 2]


def main() -> None:
    for quantization in ("none", "int8"):
        with started("--quantization", quantization) as (url, _), sync_playwright() as playwright:
            server = Server(f"{url}/v1", "default")
            server.ask("Hello", 2)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(url)
            for shown, times in zip(("Its end", "Every turn"), zip(*switching(page), strict=True), strict=True):
                print(f"| {shown}, ms | median {statistics.median(times):.0f}, slowest {max(times):.0f} | |")
            page.get_by_role("button", name="Settings").click()
            page.get_by_label("Max tokens").fill("128")
            page.get_by_label("Seed").fill("1")
            page.get_by_role("button", name="Close the settings").click()
            row(f"`{quantization}`", medians(11, page=partial(rate_in, page), API=partial(rate_of, server)))


if __name__ == "__main__":
    main()
