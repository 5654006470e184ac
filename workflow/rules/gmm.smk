"""Train GMMs, or import a model from another experiment."""


rule train_gmm:
    """Train or adapt one GMM."""
    input:
        unpack(get_feature_inputs),
        alignments=get_training_alignments,
        model=get_initial_model,
        table=PATHS.audio_table,
        text=TRAIN_TRANSCRIPTS,
        lexicon=get_lexicon,
    output:
        model=PATHS.acoustic_model,
    log:
        PATHS.get_log_path("train/{system}"),
    wildcard_constraints:
        system=match_systems_with_stage("train_gmm"),
    conda:
        "../../envs/cpu.yaml"
    threads: get_training_resource("threads")
    resources:
        mem_mb=get_training_resource("memory_mb"),
        runtime=get_training_resource("minutes"),
    params:
        settings=get_stage_params("train_gmm"),
        config=get_stage_config("train_gmm"),
        execution=get_execution_config,
        checkpoint=PATHS.checkpoint,
    script:
        "../scripts/train_gmm.py"


rule import_model:
    """Copy another experiment's model."""
    output:
        model=PATHS.acoustic_model,
    log:
        PATHS.get_log_path("train/{system}"),
    wildcard_constraints:
        system=match_systems_with_stage("import_model"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    params:
        settings=get_stage_params("import_model"),
        config=get_stage_config("import_model"),
    script:
        "../scripts/import_model.py"


rule import_lexicon:
    """Copy the lexicon of another experiment's model."""
    input:
        text=TRAIN_TRANSCRIPTS,
    output:
        lexicon=PATHS.imported_lexicon,
    log:
        PATHS.get_log_path("lexicon/{system}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(LEXICON_MB),
    params:
        settings=get_stage_params("import_lexicon"),
        config=get_stage_config("import_lexicon"),
    script:
        "../scripts/import_lexicon.py"
