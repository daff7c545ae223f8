"""Worker processes that isolate the search from a trial that crashes."""

import os
import signal
import traceback
from collections.abc import Callable
from multiprocessing import get_context, parent_process
from multiprocessing.connection import Connection
from queue import LifoQueue
from threading import Lock, Thread
from typing import Any, Literal, Self


class _Worker:
    """One worker process. A ProcessPoolExecutor starts threads, after which forking the next is unsafe."""

    def __init__(self, start_method: Literal["fork", "spawn"]) -> None:
        context: Any = get_context(start_method)
        self._connection, self._child_connection = context.Pipe()
        self._process = context.Process(target=_handle_calls, args=(self._child_connection,))
        if start_method == "fork":
            self._start_process()

    def call_function[Result](self, function: Callable[..., Result], arguments: tuple) -> Result:
        """Return `function(*arguments)`. Raise MemoryError if the process was killed."""
        if self._process.pid is None:
            self._start_process()
        try:
            self._connection.send((function, arguments))
            result, error = self._connection.recv()
        except (EOFError, ConnectionError) as cause:
            raise MemoryError from cause
        if error:
            raise error
        return result

    def kill_process(self) -> None:
        if self._process.pid is not None:
            self._process.kill()
            self._process.join()

    def _start_process(self) -> None:
        self._process.start()
        self._child_connection.close()


class WorkerPool:
    """Runs each concurrent trial in its own process, so that an out-of-memory kill affects no other trial.

    `fork` saves the import time of the initial workers. It is safe only before this process uses PyTorch.
    """

    def __init__(self, count: int, fork: bool = False) -> None:
        self.worker_count = count
        self._idle: LifoQueue[_Worker] = LifoQueue()
        self._acquire_lock = Lock()
        for _ in range(count):
            self._idle.put(_Worker("fork" if fork else "spawn"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while not self._idle.empty():
            self._idle.get().kill_process()

    def run_function[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(*arguments)` from a worker. On MemoryError, retry once with no concurrent call."""
        try:
            return self._run_reserved(1, function, arguments)
        except MemoryError:
            return self._run_reserved(self.worker_count, function, arguments)

    def _run_reserved[Result](self, count: int, function: Callable[..., Result], arguments: tuple) -> Result:
        with self._acquire_lock:
            acquired = [self._idle.get() for _ in range(count)]
        try:
            acquired[1:] = map(_restart_worker, acquired[1:])  # idle workers still hold their memory
            return acquired[0].call_function(function, arguments)
        except MemoryError:
            acquired[0] = _restart_worker(acquired[0])
            raise
        finally:
            for worker in acquired:
                self._idle.put(worker)


def _restart_worker(worker: _Worker) -> _Worker:
    worker.kill_process()
    return _Worker("spawn")


def _handle_calls(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), None))
        except Exception as error:
            error.add_note(traceback.format_exc())
            connection.send((None, error))


def _exit_with_parent() -> None:
    """Exit when the parent process does. A worker would otherwise outlive a killed search indefinitely."""
    if parent := parent_process():
        parent.join()
        os._exit(1)
