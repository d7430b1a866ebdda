"""Moves KV caches between processes, through the daemon npulinkd. Start with Endpoint.

Times are in seconds. Every call may come from any thread. Importing attaches to nothing, so a
process may fork until it opens its first endpoint.
"""

from npulink._axes import KvAxes
from npulink._endpoint import Cache, Endpoint
from npulink._errors import (
    AlreadyExistsError, CancelledError, DamagedError, Error, ExpiredError, InvalidArgumentError,
    NotFoundError, PeerGoneError, PermissionDeniedError, ResourceExhaustedError, StateError,
    UnavailableError, UnfencedError)
from npulink._layout import KvLayout
from npulink._operations import Claim, Offer, Operation, Outcome, Release, Reservation, Transfer
from npulink._peer import Peer, PeerState
from npulink._tensors import Tensor

__all__ = [
    "AlreadyExistsError", "Cache", "CancelledError", "Claim", "DamagedError", "Endpoint", "Error",
    "ExpiredError", "InvalidArgumentError", "KvAxes", "KvLayout", "NotFoundError", "Offer",
    "Operation", "Outcome", "Peer", "PeerGoneError", "PeerState", "PermissionDeniedError",
    "Release", "Reservation", "ResourceExhaustedError", "StateError", "Tensor", "Transfer",
    "UnavailableError", "UnfencedError"]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__
