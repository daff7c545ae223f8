"""A process that uploads spooled training runs to MLflow until its standard input is closed.

It saves each training job 1.8 CPU s of importing MLflow, and gives SQLite one writer on a cluster.
"""

import select
import sys

from medswarm.errors import iter_causes
from medswarm.jobs.paths import SPOOL_DIRECTORY, TRACKING_DATABASE, TRACKING_LOCK
from medswarm.utils.processes import exit_with_parent

UPLOADER_VARIABLE = "MEDSWARM_UPLOADER"  # set while the process runs; otherwise each job uploads its runs
INTERVAL_SECONDS = 3


class MlflowUploader:
    """Uploads the spool directory, and warns only about the first failure."""

    has_warned = False

    def upload_pending(self) -> None:
        if not any(SPOOL_DIRECTORY.glob("[!.]*")):
            return
        try:
            from medswarm.tracking.mlflow_runs import upload_runs

            upload_runs(SPOOL_DIRECTORY, TRACKING_DATABASE, TRACKING_LOCK)
        except Exception as error:  # no tracking failure may stop the study
            if not self.has_warned:
                print(
                    f"Cannot log to MLflow ({[*iter_causes(error)][-1]}). No result is lost: this or a later "
                    f"run uploads the records in {SPOOL_DIRECTORY}. Check MLFLOW_TRACKING_URI if it is set.",
                    file=sys.stderr,
                )
            self.has_warned = True


if __name__ == "__main__":
    exit_with_parent()
    uploader, is_closed = MlflowUploader(), False
    while not is_closed:
        is_closed = bool(select.select([sys.stdin], [], [], INTERVAL_SECONDS)[0])
        uploader.upload_pending()
