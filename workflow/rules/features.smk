"""Feature extraction and the audit. Systems with equal `features` share a directory."""


rule features:
    """Extract one shard's features."""
    input:
        table=PATHS.audio_table,
        summary=PATHS.audio_summary,
    output:
        store=PATHS.feature_shard,
        cmvn_stats=PATHS.shard_cmvn_stats,
        checks=PATHS.signal_checks,
    log:
        PATHS.get_log_path("features/{features}.{shard}"),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + SHARD_HOURS),
    params:
        settings=get_stage_params("features"),
        config=get_stage_config("features"),
    script:
        "../scripts/features.py"


rule speakers:
    """Merge the shards' CMVN statistics, and stop if too much of the audio is unusable."""
    input:
        unusable=PATHS.unusable_audio,
        checks=expand_shards(PATHS.signal_checks),
        cmvn_stats=expand_shards(PATHS.shard_cmvn_stats),
    output:
        cmvn_stats=PATHS.cmvn_stats,
    log:
        PATHS.get_log_path("speakers/{features}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    params:
        config=get_stage_config("speakers"),
    script:
        "../scripts/speakers.py"


def get_audit_lexicon(wildcards):
    names = [name for name, system in PLAN.systems.items() if system.needs_transcripts]
    return PLAN.get_lexicon_path(names[0]) if names else []


def get_unlabeled_utterances(wildcards):
    uses_labels = any(system.trains_on_corpus_labels for system in PLAN.systems.values())
    return [PATHS.unlabeled_utterances] if uses_labels else []


rule audit:
    """Summarize the corpus, list all its problems, and join its audio and text in one table."""
    input:
        table=PATHS.audio_table,
        unusable=PATHS.unusable_audio,
        checks=AUDITED_SIGNAL_CHECKS,
        text=ALL_TRANSCRIPTS,
        lexicon=get_audit_lexicon,
        unlabelled=get_unlabeled_utterances,
    output:
        table=PATHS.utterance_table,
        rejected=PATHS.rejected_utterances,
        summary=PATHS.audit_summary,
    log:
        PATHS.get_log_path("audit"),
        problems=PATHS.audit_problems,  # As a log, it is kept after a failure.
    priority: 1
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(LEXICON_MB),
    params:
        settings=get_stage_params("audit"),
        config=get_stage_config("audit"),
    script:
        "../scripts/audit.py"
