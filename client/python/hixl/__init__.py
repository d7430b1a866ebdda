"""HIXL on npulink: one-sided reads and writes of another process's memory, by address.

Handles and addresses are ints. A failure is returned as a status, whose cause
acl.get_recent_err_msg() gives. Only arguments of the wrong type or number raise.
"""

from hixl._engine import *  # noqa: F401, F403
