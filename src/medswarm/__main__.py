"""Entry point of the `medswarm` command."""

import atexit
import os
import sys

from medswarm.cli import main


def run_cli() -> None:
    """Run the command and its exit handlers, but skip interpreter teardown: 1.2 CPU s with PyTorch."""
    exit_status = 1

    @atexit.register  # handlers run in reverse order, so this one runs last
    def exit_immediately() -> None:
        sys.stdout.flush()
        os._exit(exit_status)

    try:
        main()
    except SystemExit as exit_request:
        exit_status = int(exit_request.code or 0)
        raise


if __name__ == "__main__":
    run_cli()
