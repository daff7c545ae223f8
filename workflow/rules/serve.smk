rule hash_images:
    """Hash the training images, so that evaluation can detect them in new data."""
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
    output:
        hashes="results/audit/seen.json",
    params:
        call=describe_call("hash_images.hash_training_images", "data", data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/hash_images.log",
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule serve:
    """Select the segmenter and the classifier with the best validation scores."""
    input:
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
        training_hashes=rules.hash_images.output.hashes,
        segmenters=require_for_task("segment", expand("results/segment/{name}/card.json", name=SEGMENTERS)),
        masks=require_for_task("segment", expand(rules.test_segmenter.output.masks, name=SEGMENTERS)),
        classifiers=require_for_task("classify", [rules.classify_heads.output.best]),
        predictions=require_for_task("classify", [rules.test_classifiers.output.predictions]),
        weights=get_weight_paths,
    output:
        model=directory("results/model"),
        test=directory("results/test"),
        served="results/served.json",
    params:
        call=describe_call("select_model.select_model", "seed", "data", "split"),
        files=describe_files,
    log:
        "logs/serve.log",
    resources:
        **LIGHT_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule log_model:
    input:
        served=rules.serve.output.served,
        weights=get_weight_paths,
    output:
        model_uri_file="results/mlflow.json",
    params:
        call=describe_call("log_model.log_selected_model", model="results/model"),
        files=describe_files,
    log:
        "logs/log_model.log",
    localrule: True  # only one machine may write to SQLite
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
