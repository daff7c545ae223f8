rule audit:
    input:
        fingerprint="results/audit/fingerprint",
    output:
        table="results/samples.csv",
        samples="results/audit/samples.json",
        summary="results/audit/summary.json",
    params:
        call=describe_call("audit.audit_data", "seed", "data", "split", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/audit.log",
    threads: CORES
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
