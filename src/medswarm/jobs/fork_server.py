"""A server that imports the libraries once and forks each job, which saves up to 3.4 CPU s per job.

The client is the process that Snakemake started. The client and its forked job each end when the other does.
multiprocessing's forkserver cannot do this, as it serves only the process that started it.
"""

import faulthandler
import json
import os
import signal
import socket
import sys
from importlib import import_module
from socketserver import ForkingMixIn, StreamRequestHandler, UnixStreamServer

from medswarm.utils.imports import pause_garbage_collection
from medswarm.utils.processes import FORKED_VARIABLE, exit_on_close

SOCKET_VARIABLE = "MEDSWARM_FORKS"  # path of the socket, in a directory that only this user can access
PRELOADED_MODULES = ("torch._dynamo", "segmentation_models_pytorch", "cv2", "pandas", "scipy.ndimage")


def submit_job(arguments: list[str]) -> int | None:
    """Run a job on the server and return its exit status, or None if no server is listening yet."""
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(os.environ.get(SOCKET_VARIABLE, "")):
            return None
        connection.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
        crash_report, _, exit_status = connection.makefile().read().rpartition("\n")
    if crash_report:
        print(crash_report, file=sys.stderr)
    return int(exit_status) if exit_status else 1 if crash_report else 128 + signal.SIGKILL


class _ForkServer(ForkingMixIn, UnixStreamServer):
    max_children = request_queue_size = 4096  # Snakemake limits the number of jobs


class _JobHandler(StreamRequestHandler):
    server: _ForkServer

    def handle(self) -> None:
        from threadpoolctl import threadpool_limits

        self.server.socket.close()
        faulthandler.enable(self.request.fileno())  # distinguishes a crash from SIGKILL
        arguments, environment = json.loads(self.rfile.readline())
        exit_on_close(self.request.fileno())
        os.environ.clear()
        os.environ.update(environment | {FORKED_VARIABLE: "1"})
        # The libraries read this variable at import. PyTorch follows the OpenMP limit, whereas
        # torch.set_num_threads would start a thread before a search forks its workers.
        threadpool_limits(int(environment["OMP_NUM_THREADS"]))
        self.wfile.write(b"%d" % import_module("medswarm.jobs.runner").run_job(*arguments))


def run_server() -> None:
    # Neither threads nor CUDA survive a fork, so the imports must start neither.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"  # pyarrow, which pandas imports
    with pause_garbage_collection():
        for module in PRELOADED_MODULES:
            import_module(module)
    if not import_module("torch").cuda.is_initialized():
        _ForkServer(os.environ[SOCKET_VARIABLE], _JobHandler).serve_forever()


if __name__ == "__main__":
    exit_on_close(sys.stdin.fileno())  # a pipe from Snakemake
    run_server()
