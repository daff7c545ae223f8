#!/usr/bin/env bash
# Runs the demo on a private one-node Slurm cluster and then locally, and compares the results.
#
#     sudo env "PATH=$PATH" benchmarks/slurm.sh [options of medswarm init]
#
# Needs Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The daemons run in a private network
# with only a loopback device, and end with this script.
set -euo pipefail
if [ $$ != 1 ]; then
    exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, getaddrinfo treats IPv4 as disabled

work_directory=$(mktemp -d)
chmod 755 "$work_directory"
cd "$work_directory"
echo "Working in $work_directory"
mount --bind . /etc/slurm # private mount. The executor removes SLURM_CONF from a job's environment.
echo CgroupPlugin=cgroup/v1 >cgroup.conf # not used, but the v2 plugin would look for systemd
cat >slurm.conf <<CONF
ClusterName=medswarm
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work_directory/munge.socket
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldPidFile=$work_directory/slurmctld.pid
SlurmdPidFile=$work_directory/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
MinJobAge=3600
$(slurmd -C | head -1)
PartitionName=all Nodes=ALL Default=YES
CONF
mungekey --keyfile munge.key
munged --foreground --key-file munge.key --socket munge.socket --pid-file munge.pid --seed-file munge.seed \
    2>munged.log &
until [ -S munge.socket ]; do sleep 0.2; done
slurmctld -D 2>slurmctld.log &
slurmd -D 2>slurmd.log &
timeout 60 srun true

for study in cluster local; do medswarm init $study "$@"; done
time medswarm run cluster --profile profiles/slurm --slurm-no-account --slurm-status-command squeue \
    --seconds-between-status-checks 2 --slurm-init-seconds-before-status-checks 2
echo "Slurm's jobs, by state:"
squeue --noheader --states all --format %T | sort | uniq -c
time medswarm run local

MLFLOW_DISABLE_TELEMETRY=true python - <<'PYTHON'
from pathlib import Path

from mlflow import MlflowClient


def read_results(study):
    files = [study / "metrics.json", *study.glob("results/test/**/*.*")]
    runs = MlflowClient(f"sqlite:///{study.resolve()}/mlflow.db").search_runs(["1"])
    # Not by name: a trial common to several searchers is named after the first to run it.
    tracked = sorted((run.data.tags.get("stage", ""), run.info.status, run.data.metrics.get("score", 0)) for run in runs)
    return {file.relative_to(study): file.read_bytes() for file in files}, tracked


(files, runs), (local_files, local_runs) = read_results(Path("cluster")), read_results(Path("local"))
assert files == local_files, "The metrics or the test predictions differ."
assert runs == local_runs, "MLflow's runs differ."
print(f"The same in both: metrics.json, {len(files) - 1} files of test predictions, {len(runs)} runs in MLflow.")
PYTHON
