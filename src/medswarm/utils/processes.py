"""Child processes that end with their parent, even if it is killed.

As a script, this file runs the module named by its first argument as such a child. It imports nothing from
medswarm, so that a Snakefile run this way can import its study's version of the package.
"""

import fcntl
import os
import runpy
import select
import signal
import sys
import time
from contextlib import suppress
from threading import Thread

import psutil

PARENT_VARIABLE = "MEDSWARM_PARENT"  # PID of the parent process
FORKED_VARIABLE = "MEDSWARM_FORKED"  # set in a forked job, which has no threads and so can fork again
POLL_SECONDS = 0.1


def build_child_command(module: str) -> list[str]:
    """Return the equivalent of `python -m module` that calls `exit_with_parent` first."""
    return [sys.executable, "-P", __file__, module]


def get_child_environment() -> dict[str, str]:
    """Return the environment that a child process needs for `exit_with_parent`."""
    return os.environ | {PARENT_VARIABLE: str(os.getpid())}


def exit_with_parent() -> None:
    """Kill this process and its descendants when its parent exits. Ctrl-C ends it with no traceback."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent_pid = int(os.environ.pop(PARENT_VARIABLE))

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(POLL_SECONDS)
        signal_descendants(signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)

    Thread(target=watch_parent, daemon=True).start()


def exit_on_close(descriptor: int) -> None:
    """Terminate this process and its descendants when the other end of a socket or pipe is closed.

    The kernel sends SIGIO to a new process group. No thread has to watch, so this process can fork safely.
    """
    os.setpgid(0, 0)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # the new group must still write to the terminal
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)
    if select.select([descriptor], [], [], 0)[0]:  # already closed
        os.killpg(0, signal.SIGIO)


def signal_descendants(signal_number: signal.Signals) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


if __name__ == "__main__":
    exit_with_parent()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
