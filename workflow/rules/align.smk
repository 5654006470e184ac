"""Forced alignment: HMM states for training other systems, and word and phone times."""


rule align:
    """Compute the HMM state sequence of each utterance in one part."""
    input:
        unpack(get_feature_inputs),
        model=PATHS.acoustic_model,
        vectors=get_appended_vectors,
        table=PATHS.audio_table,
        text=get_part_transcripts,
        lexicon=get_lexicon,
    output:
        store=PATHS.alignments,
        failed=PATHS.part_alignment_failures,
    log:
        PATHS.get_log_path("align/{system}.{part}"),
    wildcard_constraints:
        system=match_any(PLAN.gmms),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(ESTIMATOR.estimate_aligner_mb),
        runtime=estimate_inference_minutes(15 + 3 * SHARD_HOURS),
    params:
        settings=get_stage_params("align"),
        config=get_stage_config("align"),
    script:
        "../scripts/align.py"


use rule align as align_network with:
    wildcard_constraints:
        system=match_any(PLAN.networks),
    conda:
        "../../envs/torch.yaml"


rule failed_alignments:
    """List the utterances that could not be aligned."""
    input:
        tables=expand(PATHS.part_alignment_failures, part=[*SHARDS, "dev"], allow_missing=True),
    output:
        table=PATHS.alignment_failures,
    log:
        PATHS.get_log_path("failed_alignments/{system}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    params:
        columns=["id", "reason"],
    script:
        "../scripts/join_tables.py"


rule time_words:
    """Compute the phone times of one shard's utterances, in all sets."""
    input:
        unpack(get_feature_inputs),
        model=PATHS.acoustic_model,
        vectors=get_appended_vectors,
        table=PATHS.audio_table,
        text=ALL_TRANSCRIPTS,
        lexicon=get_lexicon,
    output:
        store=PATHS.phone_times,
        scores=PATHS.alignment_scores,
    log:
        PATHS.get_log_path("time_words/{system}.{shard}"),
    wildcard_constraints:
        system=match_any(PLAN.gmms),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(ESTIMATOR.estimate_aligner_mb),
        runtime=estimate_inference_minutes(15 + 5 * SHARD_HOURS),
    params:
        settings=get_stage_params("time_words"),
        config=get_stage_config("time_words"),
    script:
        "../scripts/time_words.py"


use rule time_words as time_words_network with:
    wildcard_constraints:
        system=match_any(PLAN.networks),
    conda:
        "../../envs/torch.yaml"


rule write_times:
    """Write CTM files and TextGrids, and rank the transcripts by their alignment scores."""
    input:
        stores=expand_shards(PATHS.phone_times),
        scores=expand_shards(PATHS.alignment_scores),
        table=PATHS.utterance_table,
        lexicon=get_lexicon,
    output:
        words=expand(PATHS.word_ctm, set=SETS, allow_missing=True),
        phones=expand(PATHS.phone_ctm, set=SETS, allow_missing=True),
        textgrids=directory(PATHS.textgrid_directory),
        ranking=PATHS.transcript_ranking,
        oov_words=PATHS.alignment_oov_words,
    log:
        PATHS.get_log_path("write_times/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(LEXICON_MB),
        runtime=estimate_minutes(10 + HOURS / 2),
    params:
        settings=get_stage_params("write_times"),
        config=get_stage_config("write_times"),
    script:
        "../scripts/write_times.py"
