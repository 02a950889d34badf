"""Python calls from many threads, and from an event loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import triptych
from tests.support.apps import ENDLESS, eventually
from triptych.concurrency.quotas import Allowance
from triptych.generation import Generation
from triptych.library import shared

GREEDY = {"temperature": 0, "max_tokens": 12}


@pytest.fixture(autouse=True)
def small_models(app, monkeypatch):
    monkeypatch.setattr(shared, "_shared", app.generation)


async def pieces_of(reply):
    return [text async for text in reply]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_achat_gives_the_reply_of_chat():
    async def ask():
        streamed = await triptych.achat("Name a fruit.", system="Be brief.", **GREEDY)
        return await pieces_of(streamed), await (await triptych.achat("Name a fruit.", system="Be brief.", **GREEDY))

    pieces, whole = asyncio.run(ask())
    expected = triptych.chat("Name a fruit.", system="Be brief.", **GREEDY)
    assert (type(whole), whole.message, whole.model) == (triptych.Reply, expected.message, expected.model)
    assert pieces == list(expected)
    assert len(pieces) > 1
    with pytest.raises(triptych.InvalidRequestError, match="temprature"):
        asyncio.run(triptych.achat("Hi", temprature=0))


def test_the_loop_runs_while_a_model_loads(monkeypatch):
    loading, loaded, chat = threading.Event(), threading.Event(), Generation.chat

    def held(*arguments):
        loading.set()
        assert loaded.wait(60)
        chat(*arguments)

    async def ask():
        asking = asyncio.create_task(triptych.achat("Hi", **GREEDY))
        await until(loading.is_set)
        loaded.set()  # which only a running loop gets to
        return await (await asking)

    monkeypatch.setattr(Generation, "chat", held)
    assert asyncio.run(ask()).text


def test_queued_coroutines_take_no_thread_and_can_be_cancelled(app, script, monkeypatch):
    script("Yes.")
    admission = app.generation.admission
    monkeypatch.setattr(admission._places, "total", 4)
    taken = admission._places.claim("python")
    taken.add(2)

    async def answer():
        return (await (await triptych.achat("Hi"))).text

    async def flood():
        threads = threading.active_count()
        tasks = [asyncio.create_task(answer()) for _ in range(200)]
        await until(lambda: admission._places._waiting)
        assert threading.active_count() <= threads + 2
        for task in tasks[:100]:
            task.cancel()
        taken.release()
        return await asyncio.gather(*tasks[100:])

    assert asyncio.run(flood()) == ["Yes."] * 100
    eventually(lambda: not len(admission))


def test_two_tasks_and_two_threads_each_read_all_of_one_reply(script):
    script("word " * 60, delay=0.002)
    reply = triptych.chat("Hi")

    async def two_tasks():
        async with asyncio.timeout(60):
            return await asyncio.gather(pieces_of(reply), pieces_of(reply))

    with ThreadPoolExecutor(2) as threads:
        others = [threads.submit(list, reply) for _ in range(2)]
        readings = [*asyncio.run(two_tasks()), *(each.result() for each in others)]
    assert ["".join(pieces) for pieces in readings] == ["word " * 60] * 4


def test_the_work_goes_on_until_the_last_reader_leaves():
    reply = triptych.chat("Count.", **ENDLESS)
    first, second = iter(reply), iter(reply)
    assert next(first) == next(second)
    first.close()
    assert not reply._stream.ended
    second.close()
    assert reply.finish_reason == "cancelled"


def test_every_reader_gets_the_text_before_a_failure_and_then_the_failure(script):
    script("one two three four", fail_at=2)
    reply, readings = triptych.chat("Hi"), [[], []]

    async def read(pieces):
        async for text in reply:
            pieces.append(text)

    async def two_tasks():
        return await asyncio.gather(*map(read, readings), return_exceptions=True)

    assert [type(each) for each in asyncio.run(two_tasks())] == [triptych.GenerationError] * 2
    assert readings == [["one", " two"]] * 2


def test_a_place_that_frees_is_offered_to_one_waiter_not_to_all(monkeypatch):
    allowance, offers, fits = Allowance(2), [], Allowance._fits
    monkeypatch.setattr(Allowance, "_fits", lambda *arguments: offers.append(1) or fits(*arguments))

    def visit():
        claim = allowance.claim("a")
        claim.add(1, wait=True)
        claim.release()

    holder = allowance.claim("a")
    holder.add(1)
    with ThreadPoolExecutor(200) as threads:
        visits = [threads.submit(visit) for _ in range(200)]
        eventually(lambda: len(allowance._waiting.get("a", ())) == 200)
        holder.release()
    assert [each.result() for each in visits] == [None] * 200
    assert (allowance.used, len(offers) < 6 * 200) == (0, True)
