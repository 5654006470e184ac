"""The corpus table, the lexicon and the language model.

Users' own files are not inputs. Their fingerprints are params, so moving them reruns nothing, and
the audio and each set's transcripts cause separate reruns.
"""


rule headers:
    """Read the audio header of every utterance."""
    output:
        table=PATHS.audio_table,
        unusable=PATHS.unusable_audio,
        summary=PATHS.audio_summary,
    log:
        PATHS.get_log_path("headers"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + HOURS / 10),
    params:
        settings=get_stage_params("headers"),
        config=get_stage_config("headers"),
    script:
        "../scripts/headers.py"


rule transcripts:
    """Write one set's transcripts."""
    output:
        text=PATHS.transcripts,
    log:
        PATHS.get_log_path("transcripts/{set}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    params:
        settings=get_stage_params("transcripts"),
        config=get_stage_config("transcripts"),
    script:
        "../scripts/transcripts.py"


rule labels:
    """Validate and store the user's own frame labels."""
    input:
        table=PATHS.audio_table,
        summary=PATHS.audio_summary,
    output:
        store=PATHS.labels,
        failed=PATHS.unlabeled_utterances,
    log:
        PATHS.get_log_path("labels"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(4 * HOURS),
        runtime=estimate_minutes(10 + HOURS / 10),
    params:
        settings=get_stage_params("labels"),
        config=get_stage_config("labels"),
    script:
        "../scripts/labels.py"


rule lexicon:
    """Read the lexicon or build a grapheme one, and list the training set's OOV words."""
    input:
        text=TRAIN_TRANSCRIPTS,
    output:
        lexicon=PATHS.lexicon,
        oov_words=PATHS.oov_words,
    log:
        PATHS.get_log_path("lexicon"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(LEXICON_MB),
    params:
        settings=get_stage_params("lexicon"),
        config=get_stage_config("lexicon"),
    script:
        "../scripts/lexicon.py"


LM_ESTIMATION_INPUTS = {
    "text": TRAIN_TRANSCRIPTS,
    "lexicon": PATHS.lexicon,
    "unusable": PATHS.unusable_audio,
    "checks": AUDITED_SIGNAL_CHECKS,
}


rule language_model:
    """Read or estimate the n-gram."""
    input:
        **({} if PLAN.experiment.lm_path else LM_ESTIMATION_INPUTS),
    output:
        arpa=PATHS.language_model,
    log:
        PATHS.get_log_path("language_model"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(20 * PLAN.sizes.lm_mb + 50 * PLAN.sizes.table_mb),
        runtime=estimate_minutes(10 + (PLAN.sizes.lm_mb + PLAN.sizes.table_mb) / 10),
    params:
        settings=get_stage_params("language_model"),
        config=get_stage_config("language_model"),
    script:
        "../scripts/language_model.py"
