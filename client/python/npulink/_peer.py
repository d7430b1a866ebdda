"""The other end of a link."""

import concurrent.futures
import enum
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from npulink import _core
from npulink._arguments import TIMEOUT, milliseconds, text
from npulink._errors import Error, ExpiredError, PeerGoneError, StateError, UnavailableError

if TYPE_CHECKING:
    from npulink._endpoint import Endpoint

_T = TypeVar("_T")
_STATE_TIMEOUT_MS = 1000


class PeerState(enum.Enum):
    READY = "ready"
    #: A daemon or the network is lost. The link may come back.
    SUSPENDED = "suspended"
    #: The other end is dead or has left.
    FAULTED = "faulted"
    #: The link was unlinked or replaced.
    CLOSED = "closed"


class Peer:
    """The other end of one link. Endpoint.link makes one.

    Once that link is gone, it reaches nobody, even if another has the same name and cluster id.
    """

    def __init__(self, endpoint: "Endpoint", name: str, cluster_id: int, link: int) -> None:
        self.name = name
        self.cluster_id = cluster_id
        self._endpoint = endpoint
        self._ids = cluster_id, link

    @property
    def state(self) -> PeerState:
        """This node's daemon is asked, for at most a second, and the peer is not."""
        try:
            self._endpoint._native.resolve(self._ids, _STATE_TIMEOUT_MS)
        except (UnavailableError, ExpiredError):
            return PeerState.SUSPENDED
        except PeerGoneError:
            return PeerState.FAULTED
        except StateError:
            return PeerState.CLOSED
        return PeerState.READY

    def unlink(self, *, force: bool = False, timeout: float = TIMEOUT) -> None:
        """Drops both ends, or raises and keeps this one. By force, drops this end alone at once."""
        native, timeout_ms = self._endpoint._native, milliseconds("timeout", timeout)
        name = text("name", self.name)
        interruptibly(lambda: native.unlink(self._ids, name, bool(force), timeout_ms))

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Unlinks; by force if the block raised or the peer does not answer."""
        if self._endpoint._session is not None and not _core.in_forked_child():
            try:
                self.unlink(force=kind is not None)
            except Error:
                self.unlink(force=True)

    def __repr__(self) -> str:
        return f"<npulink.Peer {self.name!r}, cluster {self.cluster_id}>"


def interruptibly(call: Callable[[], _T]) -> _T:
    """For a call that waits for a peer. After Ctrl-C, it runs on by itself until its time-out."""
    result: concurrent.futures.Future[_T] = concurrent.futures.Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="npulink-link", daemon=True).start()
    return result.result()
