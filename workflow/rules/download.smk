checkpoint download:
    """The data is not an output, because Snakemake deletes outputs before it reruns a job."""
    output:
        touch(METADATA_MARKER),
        touch(DOWNLOAD_MARKER),
    params:
        call=describe_call("download.download_data", **get_download_arguments()),
        files=describe_files,
    log:
        "logs/download.log",
    localrule: True  # nodes may have no internet
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule fingerprint:
    """Represents the raw data. It changes when the name or content of any file does."""
    input:
        get_download_outputs,
    output:
        fingerprint="results/audit/fingerprint",
    params:
        call=describe_call("download.write_fingerprint", track_code=False, data_hash=get_data_hash),
        files=describe_files,
    log:
        "logs/fingerprint.log",
    localrule: True
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
