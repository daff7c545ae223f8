# Snakemake declares the steps and decides what reruns. DVC versions the inputs and the results.
# Real data is never a stage's output, because `dvc exp run` resets those. `data.dvc` versions it.
stages:
  draw:
    cmd: snakemake --cores all download
    deps:
      - src/medswarm/data
    params:
      - seed
      - data
    outs:
      - data/demo:
          persist: true
  study:
    cmd: snakemake --cores all
    deps:
      - ${data.path}
      - Snakefile
      - profiles
      - src
      - workflow
    params:
      - params.yaml:
    outs:
      - results:
          persist: true
      # Snakemake's record of what produced each result. It must be versioned with them.
      - .snakemake/metadata:
          persist: true
    metrics:
      - metrics.json:
          cache: false
          persist: true
plots:
  - results/figures
