"""An exception for each of the library's error codes."""


class Error(Exception):
    """Its text names the cause."""


class InvalidArgumentError(Error, ValueError):
    """A wrong argument, a block outside its cache, or layouts that do not match."""


class NotFoundError(Error, LookupError):
    """There is no such cache or endpoint."""


class AlreadyExistsError(Error):
    """The endpoint's name, the cache's id or the offer's key is taken."""


class StateError(Error):
    """No such link, a cluster id that another peer has, or a closed endpoint or cache."""


class ResourceExhaustedError(Error):
    """Memory or a queue is full."""


class ExpiredError(Error, TimeoutError):
    """The time-out or the lease ran out."""


class CancelledError(Error):
    """Either end gave up, or took its link or memory away."""


class PeerGoneError(Error, ConnectionError):
    """The other end is dead, or has left the link."""


class UnavailableError(PeerGoneError):
    """This node's daemon or the peer cannot be reached."""


class PermissionDeniedError(Error, PermissionError):
    """Another user's object, or a call in a child that was forked after first use."""


class DamagedError(Error):
    """Bytes changed on their way."""


class UnfencedError(Error):
    """Bytes may still land: the daemon froze in the work, or a push's destination is silent."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "OUT_OF_RANGE": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "FAILED_PRECONDITION": StateError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "DEADLINE_EXCEEDED": ExpiredError,
    "CANCELLED": CancelledError,
    "ABORTED": PeerGoneError,
    "UNAVAILABLE": UnavailableError,
    "PERMISSION_DENIED": PermissionDeniedError,
    "INTERNAL": DamagedError,
    "DATA_LOSS": UnfencedError,
}


def from_status(code: str, message: bytes) -> Error:
    return _BY_CODE.get(code, Error)(message.decode(errors="backslashreplace"))
