# medswarm run STUDY --profile profiles/slurm. The default profile applies as well.
executor: slurm
jobs: 50
max-threads: 8 # of one job; keep it at compute.threads or above
local-cores: 1
retries: 2 # each with twice the time and memory
latency-wait: 60 # seconds for another node's files to appear
slurm-init-seconds-before-status-checks: 10
