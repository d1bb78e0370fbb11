"""Runs a function in a forked child."""

import os
import signal
import sys
import traceback

SECONDS_FOR_A_CHILD = 120


def in_child(work):
    """Fails if `work` raises, crashes or hangs."""
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(SECONDS_FOR_A_CHILD)
            work()
            status = 0
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
