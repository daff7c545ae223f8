"""A job forked from the fork server behaves like one start_client in a new process."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from medswarm.jobs.fork_server import PRELOADED_MODULES, SOCKET_VARIABLE
from medswarm.utils.processes import get_child_environment

# The server defines its own stages, so a job that was not forked from it fails.
SERVER = """if True:
    import json, os, sys, time
    from medswarm.errors import UserError
    from medswarm.jobs import fork_server

    def write_environment(output_path: str) -> None:
        import threadpoolctl, torch
        threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        threads.add(torch.get_num_threads())
        with open(output_path, "w") as file:
            json.dump([list(threads), os.environ["MEDSWARM_FOLD"]], file)

    def run_parallel_sum() -> list:
        import torch
        return [os.getppid(), torch.ones(1_000_000).sum().item()]

    def fork_workers(output_path: str) -> None:
        from medswarm.utils.processes import FORKED_VARIABLE
        from medswarm.search.worker_pool import WorkerPool
        with WorkerPool(2, FORKED_VARIABLE in os.environ) as workers, open(output_path, "w") as file:
            run_parallel_sum()  # a worker forked after this would wait forever for threads that it lacks
            json.dump([[os.getpid(), 1e6], workers.run_function(run_parallel_sum)], file)

    def require_one_thread() -> None:
        if len(os.listdir("/proc/self/task")) > 1:
            os._exit(3)

    os.register_at_fork(after_in_parent=require_one_thread)

    def raise_user_error() -> None:
        raise UserError("No.")

    def abort_process() -> None:
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()

    def write_pid_and_sleep(output_path: str) -> None:
        os.symlink(str(os.getpid()), output_path)
        time.sleep(600)

    sys.modules["medswarm.stages.test_stages"] = sys.modules["__main__"]
    fork_server.run_server()
"""


@pytest.fixture(scope="module")
def start_job(wait_until):
    with TemporaryDirectory() as directory:  # pytest's paths are too long for a socket
        socket_environment = {SOCKET_VARIABLE: f"{directory}/jobs"}
        server = subprocess.Popen(
            [sys.executable, "-c", SERVER], cwd=directory, env=os.environ | socket_environment
        )
        wait_until(Path(socket_environment[SOCKET_VARIABLE]).exists)

        def start_client(stage, output_path=None, stderr=None, **variables):
            arguments = {"output_path": str(output_path)} if output_path else {}
            call = json.dumps({"stage": f"test_stages.{stage}", "code": "", "arguments": arguments})
            command = [sys.executable, "-m", "medswarm.jobs", call, "{}", "job.log"]
            environment = get_child_environment() | socket_environment | variables
            return subprocess.Popen(command, cwd=directory, env=environment, stderr=stderr, text=True)

        yield start_client
        server.kill()


def test_forked_job_has_client_thread_count_environment_and_exit_status(start_job, tmp_path):
    assert (
        start_job(
            "write_environment",
            output_path := tmp_path / "output_path",
            OMP_NUM_THREADS="2",
            MEDSWARM_FOLD="3",
        ).wait()
        == 0
    )
    assert json.loads(output_path.read_text()) == [[2], "3"]
    assert start_job("raise_user_error").wait() == 2


def test_crash_prints_traceback_and_differs_from_kill(start_job):
    job = start_job("abort_process", stderr=subprocess.PIPE)
    assert "in abort_process" in job.communicate(timeout=300)[1]
    assert job.returncode == 1


def test_forked_workers_inherit_modules_and_can_use_threads(start_job, tmp_path):
    output_path = tmp_path / "output_path"
    assert start_job("fork_workers", output_path, OMP_NUM_THREADS="2").wait(300) == 0
    expected, actual = json.loads(output_path.read_text())
    assert actual == expected


@pytest.mark.parametrize("target", ["job", "fork"])
def test_client_and_forked_job_exit_together(start_job, wait_until, tmp_path, target):
    job = start_job("write_pid_and_sleep", output_path := tmp_path / "pid")
    wait_until(output_path.is_symlink)
    fork = psutil.Process(int(output_path.readlink().name))
    (job if target == "job" else fork).kill()
    assert job.wait(300) in (-signal.SIGKILL, 128 + signal.SIGKILL)
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: fork.status() == psutil.STATUS_ZOMBIE)


def test_preloaded_modules_do_not_initialize_cuda():
    script = f"""if True:
        import os, torch
        torch._C._cuda_init = torch._C._cuda_getDeviceCount = lambda: os._exit(3)
        import {", ".join(PRELOADED_MODULES)}
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
