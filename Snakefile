from snakemake.utils import min_version

min_version("9.27")


# Priorities start the longest training jobs first, then the search, which the most jobs depend on.
include: "workflow/rules/common.smk"
include: "workflow/rules/download.smk"
include: "workflow/rules/audit.smk"
include: "workflow/rules/preprocess.smk"
include: "workflow/rules/augment.smk"
include: "workflow/rules/search.smk"
include: "workflow/rules/segment.smk"
include: "workflow/rules/classify.smk"
include: "workflow/rules/serve.smk"
include: "workflow/rules/folds.smk"
include: "workflow/rules/compare.smk"
include: "workflow/rules/convex.smk"
include: "workflow/rules/report.smk"


onstart:
    snakemake_hooks.prepare_jobs(can_fork=USE_CURRENT_PYTHON and workflow.local_exec)


rule all:
    """Lists intermediate results too, as Snakemake would not rebuild one that a failed job deleted."""
    default_target: True
    localrule: True
    input:
        rules.fingerprint.output,
        rules.audit.output,
        rules.preprocess.output,
        # Snakemake never expands a finished checkpoint that it first reaches through another one.
        expand_folds(*rules.preprocess.output),
        get_report_inputs,
        get_weight_paths,
        get_fold_results,
        rules.serve.output,
        rules.log_model.output,
        "results/report.html",
        "metrics.json",
        refresh_if_metrics_differ,
        METADATA_MARKER,
