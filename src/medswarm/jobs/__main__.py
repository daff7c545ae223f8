"""Run one job: `python -m medswarm.jobs CALL FILES LOG`, with CALL and FILES as JSON (see common.smk)."""

import os
import sys

from medswarm.jobs.fork_server import submit_job
from medswarm.utils.processes import exit_with_parent

if __name__ == "__main__":
    exit_with_parent()
    if (exit_status := submit_job(sys.argv[1:])) is None:
        from medswarm.jobs.runner import run_job

        exit_status = run_job(*sys.argv[1:])
    os._exit(exit_status)  # a normal exit would wait for the workers of a failed job
