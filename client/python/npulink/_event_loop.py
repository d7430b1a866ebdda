"""Lets an event loop wait for any number of operations, with one descriptor and no thread."""

import asyncio
import itertools
import weakref

from npulink import _core


class _Watcher:
    """Lives while its loop waits for anything."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._mailbox = _core.CompletionQueue()
        self._tokens = itertools.count()
        self._events: dict[int, asyncio.Event] = {}

    def watch(self, operation: _core.Operation) -> asyncio.Event:
        if not self._events:
            self._loop.add_reader(self._mailbox.fileno(), self._deliver)
        token = next(self._tokens)
        event = self._events[token] = asyncio.Event()
        operation.post_end(self._mailbox, token)
        return event

    def _deliver(self) -> None:
        for token in self._mailbox.take():
            self._events.pop(token).set()
        if not self._events:
            self._loop.remove_reader(self._mailbox.fileno())


_watchers: "weakref.WeakValueDictionary[asyncio.AbstractEventLoop, _Watcher]"
_watchers = weakref.WeakValueDictionary()


async def ended(operation: _core.Operation, interruption: BaseException | None) -> None:
    """Returns or raises only when the operation has ended. An interruption cancels it."""
    loop = asyncio.get_running_loop()
    watcher = _watchers.get(loop) or _watchers.setdefault(loop, _Watcher(loop))
    event = watcher.watch(operation)
    if interruption is None:
        try:
            await event.wait()
            return
        except asyncio.CancelledError as error:
            interruption = error

    operation.request_cancel()
    while not event.is_set():
        try:
            await event.wait()
        except asyncio.CancelledError:
            continue
    raise interruption
