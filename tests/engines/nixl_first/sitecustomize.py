"""NIXL's binding crashes if it is loaded after conda-forge's torch, so this loads it first."""

import ctypes
import sysconfig
from pathlib import Path

for binding in Path(sysconfig.get_path("platlib")).glob("nixl_cu12/_bindings*.so"):
    ctypes.CDLL(str(binding))
