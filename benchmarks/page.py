"""The page in Chromium, on the server's cores.

page.py               its token rate against the API's, and switching conversations
page.py fill FOLDER   imports 10,000 conversations into a home folder and a visitor's browser there
page.py lists FOLDER  the sidebar's list and a search, in both
page.py saving FOLDER the token rate of a saved chat against a temporary one's, in both
"""

import json
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from features import FUNCTION, PARAGRAPH, rate, row
from playwright.sync_api import Page, sync_playwright
from timing import SUBJECTS, Server, essay, medians, started

from triptych.home.owner import owner_token

MANY, PORT = 10_000, 7979  # a browser keeps its storage by port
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

# From when the page's script starts, while Gradio is still drawing its frame, to the paint of the first rows.
LISTED = """window.listed = new Promise((resolve) => addEventListener("triptych-started", async () => {
    const began = performance.now();
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector(".saved :is(.title, .hint)"));
    scheduler.postTask(() => resolve(performance.now() - began), {priority: "user-blocking"});
}));"""
SEARCH = """async (words) => {
    const box = document.querySelector(".search input");
    const type = async (value, isShown) => {
        Object.assign(box, {value}).dispatchEvent(new Event("input"));
        do await new Promise(requestAnimationFrame);
        while (Boolean(document.querySelector(".saved :is(mark, .hint)")) !== isShown);
        await new Promise((resolve) => scheduler.postTask(resolve, {priority: "user-blocking"}));
    };
    await type("", false);
    const began = performance.now();
    await type(words, true);
    return performance.now() - began;
}"""
QUERIES = ("e", "the", "9876.", "owls 77", "def conversation", "nowhere")


def rate_in(page: Page, start: str = "New chat", rest: float = 1.5) -> float:
    """The one that the page prints under the answer."""
    page.get_by_role("button", name=start, exact=True).click()
    time.sleep(rest)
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


@contextmanager
def both_stores(folder: Path) -> Iterator[dict[str, Page]]:
    with started("--home", str(folder / "home"), port=PORT) as (url, _), sync_playwright() as playwright:
        links = {"home folder": f"{url}/?token={owner_token(folder / 'home')}", "browser": url}
        launch, pages = playwright.chromium.launch_persistent_context, {}
        for name, link in links.items():
            pages[name] = launch(folder / f"profile of the {name}", executable_path=shutil.which("chromium")).pages[0]
            pages[name].set_default_timeout(600_000)
            pages[name].add_init_script(LISTED)
            pages[name].goto(link)
            pages[name].evaluate("listed")
        yield pages
        for page in pages.values():
            page.context.close()


def fill(pages: dict[str, Page]) -> None:
    def messages(number: int) -> list[dict[str, str]]:
        question = {"role": "user", "content": f"Conversation {number}. On {SUBJECTS[number % len(SUBJECTS)]}."}
        return [question, {"role": "assistant", "content": f"{PARAGRAPH}\n\n```python\n{FUNCTION}```"}] * 3

    listed = [{"messages": messages(number), "updated": 1000 * time.time() - number * 3e6} for number in range(MANY)]
    data = json.dumps({"format": "triptych-conversations", "version": 1, "conversations": listed}).encode()
    for name, page in pages.items():
        began = time.perf_counter()
        page.get_by_label("Conversation file").first.set_input_files(
            {"name": "all.json", "mimeType": "application/json", "buffer": data}
        )
        page.get_by_text(f"Imported {MANY}").wait_for()
        print(f"| {name} | Import of {len(data) / 1e6:.0f} MB, s | {time.perf_counter() - began:.0f} |", flush=True)


def lists(pages: dict[str, Page]) -> None:
    for page in pages.values():
        page.evaluate(SEARCH, "nowhere")  # until both are at rest
    for name, page in pages.items():
        report(name, "List", [reloaded(page) for _ in range(5)])
        report(name, "A search as soon as it is listed", [page.evaluate(SEARCH, "nowhere")])
        time.sleep(2)
        report(name, "Search", [page.evaluate(SEARCH, words) for words in QUERIES * 3])
    empty = pages["browser"].context.new_page()
    empty.add_init_script(LISTED)
    empty.goto(pages["browser"].url.replace("127.0.0.1", "localhost"))  # which has a storage of its own
    report("no conversations", "List", [reloaded(empty) for _ in range(5)])
    empty.close()


def reloaded(page: Page) -> float:
    page.reload()
    return float(page.evaluate("listed"))


def report(store: str, what: str, times: list[float]) -> None:
    print(f"| {store} | {what}, ms | median {statistics.median(times):.0f}, slowest {max(times):.0f} |", flush=True)


def saving(pages: dict[str, Page]) -> None:
    def exact_rate(page: Page, start: str) -> float:
        rate_in(page, start, 0.4)
        with page.expect_download() as download:
            page.get_by_role("button", name="Export", exact=True).click()
        return float(json.loads(download.value.path().read_bytes())["details"][-1]["tokens_per_second"])

    for name, page in pages.items():
        limit_answers(page)
        exact_rate(page, "Temporary")
        saved, temporary = (partial(exact_rate, page, start) for start in ("New chat", "Temporary"))
        row(name, medians(9, saved=saved, temporary=temporary))


def limit_answers(page: Page) -> None:
    page.get_by_role("button", name="New chat").click()
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("Max tokens").fill("128")
    page.get_by_label("Seed").fill("1")
    page.get_by_role("button", name="Close the settings").click()


def main() -> None:
    for quantization in ("none", "int8"):
        with started("--quantization", quantization) as (url, _), sync_playwright() as playwright:
            server = Server(f"{url}/v1", "default")
            server.ask("Hello", 2)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(url)
            for shown, times in zip(("Its end", "Every turn"), zip(*switching(page), strict=True), strict=True):
                print(f"| {shown}, ms | median {statistics.median(times):.0f}, slowest {max(times):.0f} | |")
            limit_answers(page)
            row(f"`{quantization}`", medians(11, page=partial(rate_in, page), API=partial(rate_of, server)))


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        with both_stores(Path(sys.argv[2])) as opened:
            {"fill": fill, "lists": lists, "saving": saving}[sys.argv[1]](opened)
