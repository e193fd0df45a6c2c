"""Sends a request again until the storage answers, and tells the user while that takes long."""

import logging
import math
import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

from volgrid.errors import require

tenacity = require("tenacity", "s3")

PATIENCE_S = 600.0
FIRST_PATIENCE_S = 2.0  # with storage that has never answered, whose address is more likely wrong than down
SILENCE_S = 3.0  # a refusal now and then is nothing to tell
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 5.0
_REMINDER_S = 30.0

T = TypeVar("T")

_log = logging.getLogger("volgrid")
# Not Python's shared generator, which tenacity's own random pauses take: an outage would change a user's seeded draws.
_jitter = random.SystemRandom()


class Outages:
    """Of the storage at one address. `passing_cause` words an error that may go away by itself, and no other."""

    def __init__(self, url: str, passing_cause: Callable[[BaseException], str | None]) -> None:
        self._url = url
        self._passing_cause = passing_cause
        self._told_at: float | None = None
        self.has_answered = False

    def wait_out(self, request: Callable[[], T]) -> T:
        """Raises the last error if the storage stays away, and any other error at once."""
        attempts = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: self._passing_cause(error) is not None),
            wait=_pause_s,
            stop=lambda state: state.seconds_since_start > (PATIENCE_S if self.has_answered else FIRST_PATIENCE_S),
            before_sleep=self._tell,
            reraise=True,
        )
        result: T = attempts(request)
        self.has_answered = True
        if self._told_at is not None and attempts.statistics["attempt_number"] > 1:
            self._told_at = None
            _log.warning("%s answers again.", self._url)
        return result

    def _tell(self, state: Any) -> None:
        """Before a pause that would outlast the silence. Many requests wait at once, and one of them speaks for all."""
        waited_s = state.seconds_since_start
        if not self.has_answered or waited_s + state.upcoming_sleep < SILENCE_S:
            return
        since_told = math.inf if self._told_at is None else time.monotonic() - self._told_at
        if since_told < _REMINDER_S:
            return
        self._told_at = time.monotonic()
        cause = self._passing_cause(state.outcome.exception())
        message = "Waiting for %s (%.0f s so far): %s. volgrid keeps trying for %.0f minutes."
        _log.warning(message, self._url, waited_s, cause, PATIENCE_S / 60)


def _pause_s(state: Any) -> float:
    """Random, so that requests which failed together are not sent again together."""
    longest = tenacity.wait_exponential(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)(state)
    return _jitter.uniform(0, longest)
