rule augment_segment:
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
    output:
        plan="results/augment/segment.json",
        preview="results/augment/segment.png",
    params:
        call=describe_call("preview_augmentation.preview_augmentation", "seed", task="segment", policy=get_param("augment.segment")),
        files=describe_files,
    log:
        "logs/augment/segment.log",
    priority: 11
    resources:
        **LIGHT_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule augment_classify:
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
    output:
        plan="results/augment/classify.json",
        preview="results/augment/classify.png",
    params:
        call=describe_call("preview_augmentation.preview_augmentation", "seed", task="classify", policy=get_param("augment.classify")),
        files=describe_files,
    log:
        "logs/augment/classify.log",
    priority: 11
    resources:
        **LIGHT_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
