"""Native code runs on a thread of its own, so that Ctrl-C and a deadline never wait for it."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from ..ground.deadline import check_time, seconds_left

#: Calls that the waiting thread is to make.
Requests = queue.SimpleQueue[Callable[[], object] | None]
# Windows notices Ctrl-C only between waits.
_LONGEST_WAIT = 0.1


def wait_for[T](work: Callable[[], T], stop: Callable[[], object], requests: Requests) -> T:
    """The result of ``work``. On any error here, that is told to stop and is left behind."""
    result = Future[T]()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)
        requests.put(None)

    check_time()
    try:
        threading.Thread(target=run, name="iltn solver").start()
        while True:
            with suppress(queue.Empty):
                request = requests.get(timeout=min(max(seconds_left(), 0), _LONGEST_WAIT))
                if request is None:
                    return result.result()
                request()
            check_time()
    except BaseException:
        stop()
        raise
