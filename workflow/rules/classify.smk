CLASSIFIERS = ["cnn", "tree", *dict.fromkeys(PARAMS.classify.baselines)]
USES_CROPS = PARAMS.classify.input != "whole"


rule classify_views:
    """Crop the predicted ROIs. Runs only if classify.input is crop or both."""
    input:
        get_dataset_arrays,
        source_train=lambda wildcards: get_dataset_indexes(wildcards)["train"],
        source_val=lambda wildcards: get_dataset_indexes(wildcards)["val"],
        segmenters=require_for_task("segment", expand("results/segment/{name}/card.json", name=SEGMENTERS)),
        weights=require_for_task("segment", expand("results/segment/{name}/segmenter.safetensors", name=SEGMENTERS)),
    output:
        train="results/crops/train/index.json",
        val="results/crops/val/index.json",
        arrays=expand("results/crops/{split}/{array}.npy", split=["train", "val"], array=["images", "masks"]),
        card="results/crops/card.json",
        weights="results/crops/segmenter.safetensors",
    params:
        call=describe_call("crop_rois.crop_rois", "compute", "classify.input"),
        files=describe_files,
    log:
        "logs/classify/views.log",
    threads: THREADS
    priority: 6
    resources:
        **PREDICTING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


CROPS = rules.classify_views.output
CLASSIFIER_DATASETS = (
    (lambda wildcards: {"train": CROPS.train, "val": CROPS.val, "arrays": list(map(ancient, CROPS.arrays))})
    if USES_CROPS
    else (lambda wildcards: {**get_dataset_indexes(wildcards), "arrays": get_dataset_arrays(wildcards)})
)


rule classify_cnn:
    input:
        unpack(CLASSIFIER_DATASETS),
        plan="results/augment/classify.json",
        preprocessing=rules.preprocess.output.preprocessing,
    output:
        card="results/classify/trained/card.json",
        weights="results/classify/trained/classifier.safetensors",
        history="results/classify/cnn/training.json",
    params:
        call=describe_call("train_classifier.train_classifier", "seed", "compute", config=get_param("classify.cnn")),
        files=describe_files,
    log:
        "logs/classify/cnn.log",
    threads: THREADS
    priority: 10
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule classify_heads:
    """Train the tree and baseline heads on the CNN's backbone, calibrate all, and select the best."""
    input:
        unpack(CLASSIFIER_DATASETS),
        plan="results/augment/classify.json",
        trained=rules.classify_cnn.output.card,
        trained_weights=rules.classify_cnn.output.weights,
    output:
        cards=expand("results/classify/{kind}/card.json", kind=CLASSIFIERS),
        heads=expand("results/classify/{kind}/heads.safetensors", kind=CLASSIFIERS),
        validations=expand("results/classify/{kind}/validation.json", kind=CLASSIFIERS),
        best="results/classify/best/card.json",
        best_weights="results/classify/best/classifier.safetensors",
        history="results/classify/tree/training.json",
        split_profile="results/classify/tree/sharing.json",
    params:
        call=describe_call("train_heads.train_heads",
            "seed",
            "compute",
            "classify.input",
            "classify.flips",
            "classify.tree",
            "classify.baselines",
            "classify.drop_constant",
        ),
        files=describe_files,
    log:
        "logs/classify/heads.log",
    threads: THREADS
    priority: 6
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule test_classifiers:
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
        trained=rules.classify_cnn.output.card,
        segmenter=[rules.classify_views.output.card] * USES_CROPS,
        segmenter_weights=[rules.classify_views.output.weights] * USES_CROPS,
        candidates=rules.classify_heads.output.cards,
        weights=[rules.classify_cnn.output.weights, *rules.classify_heads.output.heads],
    output:
        predictions="results/evaluation/classifiers.json",
        timing="results/evaluation/timing.json",
        cases="results/explain/cases.json",
        grad_cam_grid="results/explain/cases.png",
    params:
        call=describe_call("evaluate_classifiers.evaluate_classifiers", "data", "compute", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/test/classifiers.log",
    threads: THREADS
    priority: 6
    resources:
        **PREDICTING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


REPORT_INPUTS["classify"] += [
    *rules.augment_classify.output,
    *[CROPS.card] * USES_CROPS,
    *rules.classify_cnn.output,
    *rules.classify_heads.output,
    *rules.test_classifiers.output,
]
