FOLDS = range(1, (PARAMS.split.folds or 0) + 1)
# Each fold produces the report inputs that the earlier rule files declared.
FOLD_REPORT_INPUTS = {task: list(paths) for task, paths in REPORT_INPUTS.items()}

for fold in FOLDS:
    fold_name = f"fold{fold}_"

    module:
        name:
            fold_name
        snakefile:
            "fold.smk"
        config:
            {**config, "fold": fold}
        replace_prefix:
            {"results/": f"results/folds/{fold}/", "logs/": f"logs/fold-{fold}/"}

    use rule * from fold_name as fold_name*


rule pool_folds:
    input:
        get_fold_results,
        cards=expand_folds(rules.serve.output.served),
    output:
        summary="results/folds/summary.json",
        table="results/folds/samples.csv",
        test=directory("results/folds/test"),
    params:
        call=describe_call("aggregate_folds.aggregate_folds", "seed"),
        files=describe_files,
    log:
        "logs/folds.log",
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


if FOLDS:
    REPORT_INPUTS["study"] += [rules.pool_folds.output.summary, rules.pool_folds.output.table]
