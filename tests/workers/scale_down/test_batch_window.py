from concurrent.futures import ThreadPoolExecutor

from sandbox.waiting import until
from workers.scale_down import batch_window


def test_only_the_first_to_join_opens_the_window(redis_server):
    first = batch_window.join(redis_server.client, "a", [1], 600)
    second = batch_window.join(redis_server.client, "a", [2], 600)
    elsewhere = batch_window.join(redis_server.client, "b", [3], 600)

    assert [first.opened, second.opened, elsewhere.opened] == [True, False, True]
    assert 0 < second.seconds_left <= first.seconds_left <= 600


def test_an_early_flush_takes_nothing(redis_server):
    batch_window.join(redis_server.client, "a", [1], 600)

    members, seconds_left = batch_window.take(redis_server.client, "a")

    assert members == []
    assert seconds_left > 500


def test_joins_and_flushes_at_once_lose_no_member_and_leave_no_key(redis_server):
    redis = redis_server.client

    def join_then_flush(member):
        batch_window.join(redis, "a", [member], 0.002)
        return batch_window.take(redis, "a")[0]

    with ThreadPoolExecutor(8) as pool:
        taken = [member for members in pool.map(join_then_flush, range(500)) for member in members]
    until(lambda: taken.extend(batch_window.take(redis, "a")[0]) or len(taken) >= 500, "the last window to close")

    assert sorted(taken) == list(range(500))
    assert redis.keys("*") == []
