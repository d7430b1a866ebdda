"""Takes an offer's steps in order, each when the card has reached its event."""

import collections
import logging
import threading
from collections.abc import Callable
from typing import Protocol

_log = logging.getLogger("npulink")


class Event(Protocol):
    """Such as torch.npu.Event, once it has been recorded."""

    def synchronize(self) -> object: ...


class Steps:
    """A thread runs while steps wait.

    It waits on the caller's event, and the daemon does not. torch_npu records an event some time
    after `record` returns, and until then the runtime says that the event has been reached.
    """

    def __init__(self, give_up: Callable[[], object]) -> None:
        self._give_up = give_up
        self._lock = threading.Lock()
        self._waiting: collections.deque[tuple[Event | None, Callable[[], None]]] = (
            collections.deque())

    def take(self, after: Event | None, step: Callable[[], None]) -> None:
        if after is not None and not callable(getattr(after, "synchronize", None)):
            raise TypeError(f"after is a {type(after).__name__}, which has no synchronize()")
        with self._lock:
            if not self._waiting:
                if after is None:
                    return step()
                threading.Thread(target=self._run, name="npulink-events", daemon=True).start()
            self._waiting.append((after, step))

    def _run(self) -> None:
        with self._lock:
            after, step = self._waiting[0]
        while True:
            try:
                if after is not None:
                    after.synchronize()
                step()
            except Exception:
                # The steps stay queued, so that no later one makes unwritten layers ready.
                _log.exception("an offer is cancelled, since one of its steps failed")
                self._give_up()
                return
            with self._lock:
                self._waiting.popleft()
                if not self._waiting:
                    return
                after, step = self._waiting[0]
