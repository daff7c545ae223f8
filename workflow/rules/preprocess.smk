checkpoint preprocess:
    """Exclude the test images from the array datasets, so that training cannot read them."""
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
    output:
        train="results/store/train/index.json",
        val="results/store/val/index.json",
        arrays=expand("results/store/{split}/{array}.npy", split=["train", "val"], array=["images", "masks"]),
        preprocessing="results/preprocess/frame.json",
        summary="results/preprocess/summary.json",
        preview_grid="results/preprocess/steps.png",
    params:
        call=describe_call("preprocess.preprocess_dataset", "data", "preprocess", "tasks", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/preprocess.log",
    threads: CORES
    priority: 9
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
