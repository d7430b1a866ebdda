#!/usr/bin/python3
"""Shows what a stream does after a failed task, in each failure mode. Needs a running npulinkd."""

import sys
import threading

import acl

ACL_CONTINUE_ON_FAILURE = 0
ACL_STOP_ON_FAILURE = 1
ACL_CALLBACK_BLOCK = 1
ACL_MEM_MALLOC_HUGE_FIRST = 0
ACL_MEMCPY_DEVICE_TO_HOST = 2


def check(ret: int) -> None:
    if ret != 0:
        sys.exit(f"error {ret}: {acl.get_recent_err_msg()}")


def value(result: tuple[int, int]) -> int:
    check(result[1])
    return result[0]


def run(name: str, mode: int) -> None:
    # Stop mode covers a whole context, so each run has its own.
    context = value(acl.rt.create_context(0))
    stream = value(acl.rt.create_stream())
    check(acl.rt.set_stream_failure_mode(stream, mode))
    marks = value(acl.rt.malloc(2, ACL_MEM_MALLOC_HUGE_FIRST))
    doomed = value(acl.rt.malloc(1, ACL_MEM_MALLOC_HUGE_FIRST))
    check(acl.rt.memset(marks, 2, ord("-"), 2))

    # A callback holds the stream while the memory of the second fill is freed.
    check(acl.rt.subscribe_report(threading.get_ident(), stream))
    check(acl.rt.launch_callback(lambda _: None, [], ACL_CALLBACK_BLOCK, stream))
    check(acl.rt.memset_async(marks, 1, ord("A"), 1, stream))
    check(acl.rt.memset_async(doomed, 1, 0, 1, stream))
    check(acl.rt.memset_async(marks + 1, 1, ord("B"), 1, stream))
    check(acl.rt.free(doomed))
    check(acl.rt.process_report(-1))

    first = acl.rt.synchronize_stream(stream)
    print(acl.get_recent_err_msg(), file=sys.stderr)
    second = acl.rt.synchronize_stream(stream)

    # Even a stopped context lets its results be read.
    host = value(acl.rt.malloc_host(2))
    check(acl.rt.memcpy(host, 2, marks, 2, ACL_MEMCPY_DEVICE_TO_HOST))
    written = acl.util.ptr_to_bytes(host, 2).decode()
    print(f"{name}: wrote {written}; synchronize gave {first}, then {second}")

    check(acl.rt.free_host(host))
    check(acl.rt.free(marks))
    check(acl.rt.destroy_stream_force(stream))
    check(acl.rt.destroy_context(context))


if __name__ == "__main__":
    run("continue", ACL_CONTINUE_ON_FAILURE)
    run("stop", ACL_STOP_ON_FAILURE)
