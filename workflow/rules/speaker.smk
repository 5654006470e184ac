"""Speaker embeddings: training chunks, the network, the back end and trials."""


rule speech:
    """Write the speech frames of one shard's training utterances and their augmented copies."""
    input:
        unpack(get_feature_inputs),
        table=PATHS.audio_table,
    output:
        frames=PATHS.speech_frames,
        copies=PATHS.speech_copies,
    log:
        PATHS.get_log_path("egs/{egs}.{shard}"),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + 10 * SHARD_HOURS),
    params:
        settings=get_stage_params("speech"),
        config=get_stage_config("speech"),
    script:
        "../scripts/speech.py"


rule ranges:
    """Sample the training chunks, or read the user's ranges."""
    input:
        frames=get_archives(PATHS.speech_frames, SHARDS),
        copies=get_archives(PATHS.speech_copies, SHARDS),
        table=PATHS.audio_table,
    output:
        train=PATHS.training_ranges,
        held_out=PATHS.held_out_ranges,
        lists=expand_shards(PATHS.range_list),
        speakers=PATHS.range_speakers,
        counts=PATHS.range_counts,
        skipped=PATHS.range_skipped_utterances,
    log:
        PATHS.get_log_path("ranges/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(ESTIMATOR.estimate_range_mb),
        runtime=estimate_minutes(10 + HOURS / 20),
    params:
        settings=get_stage_params("ranges"),
        config=get_stage_config("ranges"),
    script:
        "../scripts/ranges.py"


rule train_embedder:
    """Train one speaker network, with checkpoints."""
    input:
        frames=get_archives(PATHS.speech_frames, SHARDS),
        train=PATHS.training_ranges,
        held_out=PATHS.held_out_ranges,
    output:
        model=PATHS.speaker_model,
        metrics=PATHS.training_metrics,
    log:
        PATHS.get_log_path("train/{system}"),
    wildcard_constraints:
        system=match_systems_with_stage("train_embedder"),
    conda:
        "../../envs/torch.yaml"
    threads: get_training_resource("threads")
    resources:
        gpu=get_training_resource("gpu_count"),
        mem_mb=get_training_resource("memory_mb"),
        runtime=get_training_resource("minutes"),
    params:
        settings=get_stage_params("train_embedder"),
        config=get_stage_config("train_embedder"),
        execution=get_execution_config,
        checkpoint=PATHS.checkpoint,
    script:
        "../scripts/train_embedder.py"


rule embed:
    """Extract the embeddings of one shard's utterances, in all sets."""
    input:
        unpack(get_feature_inputs),
        model=PATHS.speaker_model,
        table=PATHS.audio_table,
        speech=get_shard_archive(PATHS.speech_frames),
        copies=get_shard_archive(PATHS.speech_copies),
    output:
        store=PATHS.embeddings,
    log:
        PATHS.get_log_path("embed/{system}.{shard}"),
    conda:
        "../../envs/torch.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(TORCH_MB),
        runtime=estimate_inference_minutes(15 + 3 * SHARD_HOURS),
    params:
        settings=get_stage_params("embed"),
    script:
        "../scripts/embed.py"


rule backend:
    """Estimate the LDA, the PLDA and the cohort from the training speakers."""
    input:
        embeddings=expand_shards(PATHS.embeddings),
        copies=get_archives(PATHS.speech_copies, SHARDS),
        table=PATHS.audio_table,
    output:
        backend=PATHS.backend,
    log:
        PATHS.get_log_path("backend/{system}"),
    wildcard_constraints:
        system=match_systems_with_stage("backend"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(min(17 * HOURS, 5000)),
        runtime=estimate_minutes(15),
    params:
        settings=get_stage_params("backend"),
        config=get_stage_config("backend"),
    script:
        "../scripts/backend.py"


rule trials:
    """Read the user's trials, or pair the utterances of held-out speakers."""
    input:
        table=PATHS.audio_table,
    output:
        dev=fill_path(PATHS.trials, set="dev"),
        test=fill_path(PATHS.trials, set="test"),
    log:
        PATHS.get_log_path("trials/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(1000),
        runtime=estimate_minutes(15),
    params:
        settings=get_stage_params("trials"),
        config=get_stage_config("trials"),
    script:
        "../scripts/trials.py"


rule verify:
    """Score the trials, and compute the EER and the DET curve."""
    input:
        embeddings=expand_shards(PATHS.embeddings),
        backend=PATHS.backend,
        dev=rules.trials.output.dev,
        test=rules.trials.output.test,
    output:
        dev=fill_path(PATHS.trial_scores, set="dev"),
        test=fill_path(PATHS.trial_scores, set="test"),
        scores=PATHS.verification_scores,
        speakers=PATHS.verification_scores_by_speaker,
        curve=PATHS.det_curve,
    log:
        PATHS.get_log_path("score/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(1000),
        runtime=estimate_minutes(15),
    script:
        "../scripts/verify.py"
