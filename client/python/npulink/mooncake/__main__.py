"""Usage: python -m npulink.mooncake COMMAND [ARGUMENT...]

Runs the command so that `import mooncake.engine` gives npulink's class, in its children too.
"""

import os
import signal
import sys
from pathlib import Path

if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
    print(__doc__, end="")
    sys.exit(0 if sys.argv[1:] else 2)

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("path")), os.environ.get("PYTHONPATH")]))
# Python ignores these, and the command would inherit that.
for number in signal.SIGPIPE, signal.SIGXFSZ:
    signal.signal(number, signal.SIG_DFL)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.exit(f"cannot run {sys.argv[1]!r}: {error.strerror}")
