"""What the wheel's commands run: each becomes the program of its name."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    program = Path(__file__).parent / "npulink.libs/bin" / name
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


def npulink() -> None:
    _become("npulink")


def npulinkd() -> None:
    _become("npulinkd")
