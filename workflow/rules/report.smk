"""The report, one page about the whole experiment."""

REPORT_ENVIRONMENT = "torch" if PLAN.plotted_system in PLAN.networks else "report"


def get_plotted_system_inputs(wildcards):
    if not (name := PLAN.plotted_system):
        return {}
    model_inputs = {"model": PLAN.get_model_path(name), "vectors": list_appended_vectors(name)}
    return list_feature_inputs(name, SHARDS) | model_inputs


rule report:
    """Write report.html."""
    input:
        unpack(get_plotted_system_inputs),
        scores=PATHS.scores,
        table=PATHS.utterance_table,
        lexicons=[PLAN.get_lexicon_path(name) for name in PLAN.recognizers],
    output:
        page=PATHS.report,
    log:
        PATHS.get_log_path("report"),
    localrule: True
    conda:
        f"../../envs/{REPORT_ENVIRONMENT}.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(200 + LEXICON_MB + ESTIMATOR.get_torch_mb(PLAN.plotted_system)),
    params:
        settings=get_stage_params("report"),
        config=get_stage_config("report"),
        paths=PATHS,
        recognizers=PLAN.recognizers,
        plotted_system=PLAN.plotted_system,
    script:
        "../scripts/report.py"
