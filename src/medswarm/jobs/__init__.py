"""Running a Snakemake job: processes, state paths and failures."""
