"""Mooncake's TransferEngine on npulink. docs/mooncake.md describes it."""

from npulink.mooncake._engine import TransferEngine, TransferNotify, TransferOpcode

__all__ = ["TransferEngine", "TransferNotify", "TransferOpcode"]
