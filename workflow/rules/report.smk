rule report:
    input:
        rules.audit.output.summary,
        rules.preprocess.output.summary,
        rules.preprocess.output.preview_grid,
        report_inputs=get_report_inputs,
        samples=rules.audit.output.samples,
        fingerprint="results/audit/fingerprint",
        card=rules.serve.output.served,
    output:
        page=report("results/report.html", category="Report"),
        # Snakemake deletes directory outputs, so the stage copies these to results/figures and results/tables.
        figures=report(directory("results/.rendered/figures"), patterns=["{figure}.svg"], category="Figures"),
        tables=report(directory("results/.rendered/tables"), patterns=["{table}.csv"], category="Tables"),
        metrics=["results/metrics.json", "metrics.json"],
        refreshed=touch(".snakemake/medswarm/refreshed"),
    params:
        call=describe_call("report.write_report", params=PARAMS.model_dump(mode="json"), data_directory=DATA_DIRECTORY),
        files=describe_files,
    log:
        "logs/report.log",
    resources:
        **READING_RESOURCES,
    conda:
        CONDA_ENVIRONMENT
    shell:
        STAGE_COMMAND
