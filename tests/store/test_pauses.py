"""The pauses between a request's tries, on a clock that only they move."""

import random
from types import SimpleNamespace

import pytest
import tenacity

from volgrid.store.storage import outages

pytestmark = pytest.mark.slow  # the quick tests run without the `s3` extra


@pytest.fixture
def clock(monkeypatch):
    def sleep(seconds):
        clock.now += seconds

    clock = SimpleNamespace(now=0.0, sleep=sleep, monotonic=lambda: clock.now)
    for module in (tenacity, tenacity.nap, outages):
        monkeypatch.setattr(module, "time", clock)
    return clock


def wait_out(clock, outage_s, has_answered=True):
    storage, back_at = outages.Outages("s3://scans", lambda error: "down"), clock.now + outage_s
    storage.has_answered = has_answered

    def request():
        if clock.now < back_at:
            raise ConnectionError

    storage.wait_out(request)


def test_an_outage_leaves_the_users_seeded_draws_as_they_were(clock):
    state = random.getstate()
    wait_out(clock, 120)
    assert clock.now >= 120 and random.getstate() == state


@pytest.mark.parametrize(("outage_s", "messages"), [(0.1, 0), (outages.SILENCE_S, 2), (20, 2)])
def test_a_long_wait_is_told_and_a_short_one_is_not_whatever_the_pauses(clock, caplog, monkeypatch, outage_s, messages):
    monkeypatch.setattr(outages, "_jitter", random.Random(0))
    for _ in range(200):
        caplog.clear()
        wait_out(clock, outage_s)
        assert len(caplog.messages) == messages


def test_no_long_wait_is_promised_for_storage_that_has_never_answered(clock, caplog, monkeypatch):
    monkeypatch.setattr(outages, "_jitter", random.Random(0))
    for _ in range(200):
        with pytest.raises(ConnectionError):
            wait_out(clock, 600, has_answered=False)
    assert not caplog.messages
