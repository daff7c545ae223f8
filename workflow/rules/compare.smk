EXPERIMENTS = PARAMS.compare.experiments


rule compare_test_images:
    """Preprocess the test images without labels. A run reads them only after training."""
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
        preprocessing=rules.preprocess.output.preprocessing,
    output:
        test="results/compare/unseen/index.json",
        arrays=expand("results/compare/unseen/{array}.npy", array=["images", "masks"]),
    params:
        call=describe_call("preprocess.preprocess_test_images", "data", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/compare/test_images.log",
    priority: 7
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule compare_cell:
    input:
        get_dataset_arrays,
        ancient(rules.compare_test_images.output.arrays),
        unpack(get_dataset_indexes),
        plan="results/augment/classify.json",
        test=rules.compare_test_images.output.test,
    output:
        results="results/compare/cells/{experiment_id}.json",
    params:
        call=lambda wildcards: describe_call("compare_optimizers.run_experiment", "seed", "compute", experiment=EXPERIMENTS[wildcards.experiment_id].model_dump())(
            wildcards
        ),
        files=describe_files,
    log:
        "logs/compare/cells/{experiment_id}.log",
    threads: THREADS
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule compare_verdict:
    input:
        unpack(get_dataset_indexes),
        samples=rules.audit.output.samples,
        cells=expand(rules.compare_cell.output.results, experiment_id=EXPERIMENTS),
    output:
        record="results/compare/verdict.json",
    params:
        call=describe_call("summarize_comparison.summarize_comparison", "compare.protocol", "compare.target"),
        files=describe_files,
    log:
        "logs/compare/verdict.log",
    resources:
        **LIGHT_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


REPORT_INPUTS["classify"] += rules.compare_verdict.output if EXPERIMENTS else []
