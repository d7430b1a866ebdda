"""Which of an endpoint's operations have ended."""

import itertools
import threading
import weakref
from typing import Any, NamedTuple

from npulink import _core
from npulink._operations import Operation

# So many tasks can be in flight. A program that never asks keeps no more records than that.
_KEPT_UNTIL_FIRST_ASKED = 32768


class _Record(NamedTuple):
    """It does not hold the operation, which would keep its endpoint open."""

    operation: "weakref.ref[Operation[Any]]"
    kind: type[Operation[Any]]
    native: _core.Operation
    key: str | None


class FinishedOperations:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._tokens = itertools.count()
        self._records: dict[int, _Record] = {}
        self._queue: _core.CompletionQueue | None = None

    def watch(self, operation: Operation[Any]) -> None:
        with self._lock:
            token = next(self._tokens)
            self._records[token] = _Record(weakref.ref(operation), type(operation),
                                           operation._native, operation.key)
            if self._queue is None:
                self._records.pop(token - _KEPT_UNTIL_FIRST_ASKED, None)
            else:
                operation._native.post_end(self._queue, token)

    def take(self, endpoint: object) -> list[Operation[Any]]:
        with self._lock:
            if self._queue is None:
                self._queue = _core.CompletionQueue()
                for token, record in self._records.items():
                    record.native.post_end(self._queue, token)
            ended = [self._records.pop(token) for token in self._queue.take()]
        return [record.operation() or record.kind(endpoint, record.native, record.key)
                for record in ended]
