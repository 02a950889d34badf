import threading

import pytest

from triptych.concurrency.quotas import Allowance, FairStore
from triptych.errors import BusyError, TooLargeError


def test_one_client_gets_half_of_an_allowance():
    allowance = Allowance(10)
    first, second, other, third = (allowance.claim(client) for client in "aabc")
    first.add(4)
    with pytest.raises(BusyError):
        second.add(2)
    with pytest.raises(TooLargeError):
        first.add(2)  # waiting would never help
    other.add(5)
    with pytest.raises(BusyError):
        third.add(2)
    first.release()
    first.add(3)
    assert allowance.used == 5


@pytest.mark.parametrize(("released", "used"), [(0, 3), (1, 4)])
def test_a_wait_ends_with_room_or_with_the_claim(released, used):
    allowance = Allowance(10)
    claims = [allowance.claim("a"), allowance.claim("a")]
    claims[0].add(4)
    waiter = threading.Thread(target=claims[1].add, args=(3, True))
    waiter.start()
    waiter.join(0.1)
    assert waiter.is_alive()
    claims[released].release()
    waiter.join()
    assert allowance.used == used


def test_a_flood_evicts_only_its_own():
    store = FairStore(100, 60)
    store.put("quiet", "a", "kept", 30)
    evicted = [each for number in range(10) for each in store.put("loud", str(number), f"v{number}", 20)]
    assert evicted == [f"v{number}" for number in range(7)]
    assert store.put("loud", "huge", "too large", 101) == ["too large"]
    assert (store.get("quiet", "a"), store.get("loud", "9"), store.get("loud", "a")) == ("kept", "v9", None)
