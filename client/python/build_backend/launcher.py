"""Installed in bin under the name of each of the wheel's programs, and becomes that program."""

import os
import signal
import sys


def main() -> None:
    name = os.path.basename(os.path.realpath(__file__))
    for folder in sys.path:
        program = os.path.join(folder, "npulink.libs", "bin", name)
        if os.path.exists(program):
            # Python ignores these, and the program would inherit that.
            for number in signal.SIGPIPE, signal.SIGXFSZ:
                signal.signal(number, signal.SIG_DFL)
            os.execv(program, [program, *sys.argv[1:]])
    sys.exit(f"{name}: npulink is not installed for {sys.executable}; install its wheel again")


if __name__ == "__main__":
    main()
