"""Work that goes on after the call that started it."""

import abc
import asyncio
import enum
import functools
import math
import time
from collections.abc import Coroutine, Generator, Sequence
from types import TracebackType
from typing import Any, TypeVar

from npulink import _core, _event_loop
from npulink._arguments import Blocks, block_lists, layer_count, milliseconds, number, payload_bytes
from npulink._errors import CancelledError, Error, ExpiredError, PeerGoneError, UnfencedError
from npulink._in_order import Event, Steps

# How long a wait keeps Python's signal handlers waiting.
_SLICE_MS = 50

_Result = TypeVar("_Result")
_Self = TypeVar("_Self", bound="Operation[Any]")


class Outcome(enum.Enum):
    DONE = "done"
    EXPIRED = "expired"
    CANCELLED = "cancelled"
    PEER_GONE = "peer gone"


_OUTCOMES = {type(None): Outcome.DONE, ExpiredError: Outcome.EXPIRED,
             CancelledError: Outcome.CANCELLED, PeerGoneError: Outcome.PEER_GONE}


class Operation(Coroutine[Any, Any, _Result]):
    """It ends exactly once, by its time-out at the latest, and then touches no more memory.

    Wait for it, poll it or await it. Whatever interrupts one of these, such as Ctrl-C or a task's
    cancellation, cancels the work before it is raised. A `with` block waits at its end, or
    cancels if the block raises. Work that is merely dropped goes on while its endpoint is open.
    """

    def __init__(self, endpoint: object, native: _core.Operation, key: str | None = None) -> None:
        #: That of a hand-over, or else None.
        self.key = key
        # An endpoint that nothing refers to is closed.
        self._endpoint = endpoint
        self._native = native
        self._steps: dict[object, Coroutine[Any, Any, _Result]] = {}

    def wait(self) -> _Result:
        try:
            while not self._native.ends_within(_SLICE_MS):
                pass
        except BaseException:
            self._native.cancel()
            self._check_fenced()
            raise
        return self._result()

    def poll(self, timeout: float = 0) -> bool:
        """Whether it has ended, well or not, after at most that long. If not, it goes on."""
        left_ms = milliseconds("timeout", timeout)
        try:
            deadline = time.monotonic() + left_ms / 1000
            while not self._native.ends_within(min(left_ms, _SLICE_MS)):
                left_ms = math.ceil((deadline - time.monotonic()) * 1000)
                if left_ms <= 0:
                    return False
            return True
        except BaseException:
            # With no Python call in between, where a second Ctrl-C could strike.
            self._native.cancel()
            self._check_fenced()
            raise

    def cancel(self) -> Outcome:
        """Returns when the work is fenced, and says how it ended, which it may have done before."""
        self._native.cancel()
        return self._outcome()

    def request_cancel(self) -> None:
        """The same without the wait. The work is fenced only when it has ended."""
        self._native.request_cancel()

    @property
    def outcome(self) -> Outcome | None:
        """None until it has ended. Raises the error of work that was refused or damaged."""
        return self._outcome() if self._native.ends_within(0) else None

    @property
    def error(self) -> Error | None:
        """Why it ended otherwise than done, if it has."""
        return self._native.error()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.wait()
        else:
            self.close()

    def __await__(self) -> Generator[Any, None, _Result]:
        return self._awaited().__await__()

    # It is a coroutine itself. asyncio would wrap a plain awaitable in one, and the work would
    # never hear of it if that were cancelled before its first step.

    def send(self, value: Any) -> Any:
        return self._step(None)

    def throw(self, kind: Any, value: object = None, traceback: TracebackType | None = None) -> Any:
        return self._step(value if isinstance(value, BaseException) else kind)

    def close(self) -> None:
        """Cancels it, and raises only if that leaves it unfenced."""
        self._native.cancel()
        self._check_fenced()

    def _step(self, thrown: BaseException | None) -> Any:
        task = asyncio.current_task()
        steps = self._steps.pop(task, None)
        if steps is None:
            steps, thrown = self._awaited(thrown), None
        blocker = steps.send(None) if thrown is None else steps.throw(thrown)
        self._steps[task] = steps
        return blocker

    async def _awaited(self, interruption: BaseException | None = None) -> _Result:
        try:
            if interruption is not None or not self._native.ends_within(0):
                await _event_loop.ended(self._native, interruption)
        except BaseException:
            self.close()
            raise
        return self._result()

    def _check_fenced(self) -> None:
        if not _core.in_forked_child() and isinstance(error := self.error, UnfencedError):
            raise error

    def _outcome(self) -> Outcome:
        error = self.error
        for kind, outcome in _OUTCOMES.items():
            if isinstance(error, kind):
                return outcome
        assert error is not None
        raise error

    @abc.abstractmethod
    def _result(self) -> _Result:
        """What waiting gives, once the work has ended."""


class Transfer(Operation[None]):
    """A pull or a push. Waiting for it raises unless every byte has landed."""

    def _result(self) -> None:
        if (error := self.error) is not None:
            raise error


class Claim(Transfer):
    """Decode's end of a hand-over. Waiting for it raises unless every part has landed."""

    @property
    def payload(self) -> bytes:
        """What came with the blocks. It is empty until the claim is done."""
        return self._native.payload()


class Reservation(Operation[Outcome]):
    """Holds the lease of one source's offer. Waiting for it gives the offer's outcome."""

    def _result(self) -> Outcome:
        return self._outcome()


class Release(Transfer):
    """Gives up a turn at one source. Waiting for it raises unless the source has heard of it."""


class Offer(Operation[Outcome]):
    """Prefill's end of a hand-over. Waiting for it gives the outcome; any frees the blocks."""

    def __init__(self, endpoint: object, native: _core.Operation, key: str) -> None:
        super().__init__(endpoint, native, key)
        self._in_order = Steps(native.cancel)

    def renew(self, lease: float) -> None:
        """Lets the lease run for so long from now."""
        self._native.renew(milliseconds("lease", lease))

    def set_ready(self, layers: int, *, after: Event | None = None) -> None:
        """Lets claims read the first so many layers of each cache.

        With `after`, this and the next two return at once, and take effect when the card has
        reached that event. They keep their order, and one that then fails cancels the offer.
        """
        self._in_order.take(after, functools.partial(
            self._native.set_ready, number("layers", layers, bits=32)))

    def extend(self, blocks: Blocks | Sequence[Blocks], *, ready_layers: int | None = None,
               after: Event | None = None) -> None:
        """Adds blocks to a growing offer. Those before them are then ready in all layers."""
        self._in_order.take(after, functools.partial(
            self._native.extend, block_lists(blocks), layer_count("ready_layers", ready_layers)))

    def finish(self, payload: bytes = b"", *, after: Event | None = None) -> None:
        """Says that a growing offer has all of its blocks."""
        self._in_order.take(after, functools.partial(self._native.finish, payload_bytes(payload)))

    def _result(self) -> Outcome:
        return self._outcome()
