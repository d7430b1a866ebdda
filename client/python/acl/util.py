"""Between Python's bytes and the addresses that ACL takes."""

import ctypes


def bytes_to_ptr(data: bytes) -> int:
    """The address of the contents, which is valid while the caller keeps `data`."""
    if not isinstance(data, bytes):
        raise TypeError(f"data must be bytes, not {type(data).__name__}")
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def ptr_to_bytes(address: int, size: int) -> bytes:
    """A copy of host memory, which must be readable. Empty for a null address."""
    if address <= 0 or size <= 0:
        return b""
    # Unlike ctypes.string_at, this takes sizes of 2 GiB and more.
    return bytes((ctypes.c_char * size).from_address(address))
