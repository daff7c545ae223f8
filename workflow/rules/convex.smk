rule convex:
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
    output:
        results="results/compare/convex.json",
    params:
        call=describe_call("benchmark_solvers.benchmark_solvers",
            "seed",
            "compute",
            "convex.solvers",
            "convex.budget",
            "convex.ridge",
            "convex.features",
        ),
        files=describe_files,
    log:
        "logs/compare/convex.log",
    threads: THREADS
    resources:
        **PREDICTING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule booth:
    output:
        results="results/compare/booth.json",
    params:
        call=describe_call("trace_booth.trace_booth", "seed", "compare.optimizers"),
        files=describe_files,
    log:
        "logs/compare/booth.log",
    resources:
        **LIGHT_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


if PARAMS.convex.solvers:
    REPORT_INPUTS["classify"] += rules.convex.output
if PARAMS.convex.booth:
    REPORT_INPUTS["classify"] += rules.booth.output
