rule search:
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
        plan="results/augment/segment.json",
    output:
        trials="results/search/trials/{searcher}.json",
    params:
        call=describe_call("search_architecture.search_architecture",
            "seed",
            "compute",
            "search.space",
            "search.cap",
            "search.trial",
            "search.candidates",
            "search.population",
        ),
        files=describe_files,
    log:
        "logs/search/{searcher}.log",
    threads: count_spare_cores(len(PARAMS.search.searchers))
    priority: 8
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND


rule promote:
    """Retrain the top trials of all search algorithms for longer, and select the best."""
    input:
        get_dataset_arrays,
        unpack(get_dataset_indexes),
        plan="results/augment/segment.json",
        trials=expand(rules.search.output.trials, searcher=PARAMS.search.searchers),
    output:
        ranking="results/search/finalists.json",
        winner="results/search/winner.json",
    params:
        call=describe_call("search_architecture.retrain_top_trials", "seed", "compute", "search.finalists", "search.final"),
        files=describe_files,
    log:
        "logs/promote.log",
    threads: count_spare_cores(1)
    priority: 8
    resources:
        **TRAINING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
