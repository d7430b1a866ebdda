"""Writes to the logger of this package."""

import logging

_logger = logging.getLogger("llm_datadist")
info, warn, error = _logger.info, _logger.warning, _logger.error


def get_logger() -> logging.Logger:
    return _logger
