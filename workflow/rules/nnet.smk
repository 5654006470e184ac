"""Example archives, and the training of acoustic networks."""

FRAME_EGS = [PLAN.egs_directories[name] for name in PLAN.list_systems_with_stage("classify")]


def get_embedding_inputs(wildcards):
    """Return the embeddings and the back end of the speaker system that a network appends."""
    if not (name := get_system(wildcards).get_embedding_system(PLAN.systems)):
        return {}
    return {
        "embeddings": expand(PATHS.embeddings, system=name, shard=SHARDS),
        "backend": fill_path(PATHS.backend, system=name),
    }


def get_supervision(wildcards):
    directory = PLAN.egs_directories[wildcards.system]
    return fill_path(PATHS.supervision, egs=directory) if directory in SEQUENCE_EGS else []


def get_curriculum_transcripts(wildcards):
    return [TRAIN_TRANSCRIPTS] if get_system(wildcards).curriculum_epoch_count else []


def get_weight_input(template):
    """Return an input function for a file that only a network with weighted frames reads."""
    return lambda wildcards: (
        [fill_path(template, **wildcards)] if get_system(wildcards).has_weights else []
    )


rule egs:
    """Write one part's archive of frames and labels."""
    input:
        unpack(get_feature_inputs),
        alignments=get_training_alignments,
        table=PATHS.audio_table,
        gmm=get_archive_model,
    output:
        frames=PATHS.archive_frames,
        labels=PATHS.archive_labels,
    log:
        PATHS.get_log_path("egs/{egs}.{part}"),
    wildcard_constraints:
        egs=match_any(FRAME_EGS),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + SHARD_HOURS / 2),
    params:
        settings=get_stage_params("egs"),
        config=get_stage_config("egs"),
    script:
        "../scripts/egs.py"


rule vectors:
    """Store the vectors that a network appends, by utterance."""
    input:
        unpack(get_embedding_inputs),
        table=PATHS.audio_table,
        summary=PATHS.audio_summary,
    output:
        store=PATHS.appended_vectors,
    log:
        PATHS.get_log_path("vectors/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + HOURS / 10),
    params:
        settings=get_stage_params("vectors"),
        config=get_stage_config("vectors"),
    script:
        "../scripts/vectors.py"


rule weights:
    """Store the user's frame and utterance weights as one weight per frame."""
    input:
        table=PATHS.audio_table,
        summary=PATHS.audio_summary,
    output:
        store=PATHS.frame_weights,
        failed=PATHS.unweighted_utterances,
    log:
        PATHS.get_log_path("weights/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + HOURS / 10),
    params:
        settings=get_stage_params("weights"),
        config=get_stage_config("weights"),
    script:
        "../scripts/weights.py"


rule train_network:
    """Train one network, with checkpoints."""
    input:
        frames=get_archives(PATHS.archive_frames, SHARDS),
        labels=get_archives(PATHS.archive_labels, SHARDS),
        dev_frames=get_archives(PATHS.archive_frames, ["dev"]),
        dev_labels=get_archives(PATHS.archive_labels, ["dev"]),
        vectors=get_appended_vectors,
        gmm=get_base_model,
        context=get_supervision,
        text=get_curriculum_transcripts,
        initial_model=get_initial_model,
        weights=get_weight_input(PATHS.frame_weights),
        unweighted=get_weight_input(PATHS.unweighted_utterances),
    output:
        model=PATHS.acoustic_model,
        metrics=PATHS.training_metrics,
        examples=PATHS.example_statistics,
        skipped=PATHS.skipped_utterances,
        counts=PATHS.class_counts,
    log:
        PATHS.get_log_path("train/{system}"),
    wildcard_constraints:
        system=match_systems_with_stage("train_network"),
    conda:
        "../../envs/torch.yaml"
    threads: get_training_resource("threads")
    resources:
        gpu=get_training_resource("gpu_count"),
        mem_mb=get_training_resource("memory_mb"),
        runtime=get_training_resource("minutes"),
    params:
        settings=get_stage_params("train_network"),
        config=get_stage_config("train_network"),
        execution=get_execution_config,
        checkpoint=PATHS.checkpoint,
    script:
        "../scripts/train_network.py"


rule classify:
    """Count the correctly classified frames of one shard's dev and test utterances."""
    input:
        unpack(get_feature_inputs),
        model=PATHS.acoustic_model,
        vectors=get_appended_vectors,
        labels=PATHS.labels,
        table=PATHS.audio_table,
    output:
        counts=PATHS.classification_counts,
    log:
        PATHS.get_log_path("classify/{system}.{shard}"),
    conda:
        "../../envs/torch.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(TORCH_MB),
        runtime=estimate_inference_minutes(15 + SHARD_HOURS),
    params:
        settings=get_stage_params("classify"),
    script:
        "../scripts/classify.py"


rule frame_accuracy:
    """Compute each set's frame accuracy from the shards' counts."""
    input:
        counts=expand_shards(PATHS.classification_counts),
    output:
        scores=PATHS.classification_scores,
    log:
        PATHS.get_log_path("score/{system}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    script:
        "../scripts/frame_accuracy.py"
