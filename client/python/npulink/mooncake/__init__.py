"""Mooncake's TransferEngine on npulink. docs/vendor/mooncake.md describes it."""

from npulink.mooncake._engine import TransferEngine, TransferNotify, TransferOpcode

__all__ = ["TransferEngine", "TransferNotify", "TransferOpcode"]
