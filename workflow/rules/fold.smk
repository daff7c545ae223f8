"""The study's rules for one fold, from its split to its selected model. See folds.smk."""


include: "common.smk"


rule audit:
    """Replaces the study's audit. `local` exempts a path from the fold's directory prefix."""
    input:
        audited=local("results/audit/samples.json"),
        data_hash=local("results/audit/fingerprint"),
    output:
        table="results/samples.csv",
        samples="results/audit/samples.json",
        fingerprint="results/audit/fingerprint",
    params:
        call=describe_call("audit.split_for_fold", "seed", "split.folds", "split.val", fold=FOLD),
        files=describe_files,
    log:
        "logs/split.log",
    priority: 9
    resources:
        **LIGHT_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


include: "preprocess.smk"
include: "augment.smk"
include: "search.smk"
include: "segment.smk"
include: "classify.smk"
include: "serve.smk"
