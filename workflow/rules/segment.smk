rule segment_searched:
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
        plan="results/augment/segment.json",
        preprocessing=rules.preprocess.output.preprocessing,
        winner=rules.promote.output.winner,
    output:
        card="results/segment/searched/card.json",
        weights="results/segment/searched/segmenter.safetensors",
        history="results/segment/searched/training.json",
    params:
        call=describe_call("train_segmenter.train_searched_segmenter", "seed", "compute", config=get_param("segment.searched")),
        files=describe_files,
    log:
        "logs/segment/searched.log",
    threads: THREADS
    priority: 5
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule segment_unet:
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
        plan="results/augment/segment.json",
        preprocessing=rules.preprocess.output.preprocessing,
    output:
        card="results/segment/unet/card.json",
        weights="results/segment/unet/segmenter.safetensors",
        history="results/segment/unet/training.json",
    params:
        call=describe_call("train_segmenter.train_unet", "seed", "compute", config=get_param("segment.unet")),
        files=describe_files,
    log:
        "logs/segment/unet.log",
    threads: THREADS
    priority: 9
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule test_segmenter:
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
        card="results/segment/{name}/card.json",
        weights="results/segment/{name}/segmenter.safetensors",
    output:
        scores="results/evaluation/{name}.json",
        masks="results/evaluation/{name}.zip",
    params:
        call=describe_call("evaluate_segmenter.evaluate_segmenter", "data", "compute", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/test/{name}.log",
    threads: THREADS
    priority: 3
    resources:
        **PREDICTING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule test_otsu:
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
    output:
        scores="results/evaluation/otsu.json",
    params:
        call=describe_call("evaluate_otsu.evaluate_otsu", "data", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/test/otsu.log",
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


REPORT_INPUTS["segment"] += [
    *rules.augment_segment.output,
    *rules.promote.input.trials,
    *rules.promote.output,
    *expand("results/segment/{name}/{file}.json", name=SEGMENTERS, file=["card", "training"]),
    *expand(rules.test_segmenter.output, name=SEGMENTERS),
    *rules.test_otsu.output,
]
