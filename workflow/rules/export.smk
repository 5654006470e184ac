"""Exports for other toolkits."""

from senone.config.base import Config


def get_adaptation_graph(wildcards):
    """An adapted network's outputs need fMLLR transforms, which a first decoding pass gives."""
    return get_decoding_graph(wildcards) if get_system(wildcards).takes_adapted_features else []


def get_adaptation_params(wildcards):
    if get_system(wildcards).takes_adapted_features:
        return PLAN.get_stage_params("decode", wildcards.system)
    return Config()  # Unlike None, Snakemake does not record it.


rule export_features:
    """Write one shard's matrices."""
    input:
        unpack(get_feature_inputs),
    output:
        shard_directory=directory(PATHS.export_shard_directory),
    log:
        PATHS.get_log_path("export/{system}.{export}.{shard}"),
    wildcard_constraints:
        export="(kaldi|htk)_features",
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
        runtime=estimate_minutes(10 + SHARD_HOURS),
    params:
        settings=get_stage_params("export"),
        config=get_stage_config("export"),
    script:
        "../scripts/export.py"


use rule export_features as export_outputs with:
    input:
        unpack(get_feature_inputs),
        model=PATHS.acoustic_model,
        vectors=get_appended_vectors,
        table=PATHS.audio_table,
        graph=get_adaptation_graph,
    wildcard_constraints:
        export="(kaldi|htk)_(posteriors|likelihoods|bottleneck)",
    conda:
        "../../envs/torch.yaml"
    resources:
        mem_mb=estimate_memory_mb(TORCH_MB),
        runtime=estimate_inference_minutes(15 + 3 * SHARD_HOURS),
    params:
        settings=get_stage_params("export"),
        config=get_stage_config("export"),
        decode_settings=get_adaptation_params,
        decode_config=get_stage_config("decode"),


rule export_lists:
    """List the shards' matrices by set, as Kaldi data directories or HTK script files."""
    input:
        shards=expand_shards(PATHS.export_shard_directory),
        audio=PATHS.audio_table,
        text=ALL_TRANSCRIPTS,
    output:
        directory=directory(PATHS.export_directory),
    log:
        PATHS.get_log_path("export/{system}.{export}"),
    wildcard_constraints:
        export="(kaldi|htk)_(features|posteriors|likelihoods|bottleneck)",
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    script:
        "../scripts/export_lists.py"


rule export_egs:
    """Write one part's examples, shuffled, in nnet3's format."""
    input:
        frames=get_archives(PATHS.archive_frames, ["{part}"]),
        labels=get_archives(PATHS.archive_labels, ["{part}"]),
        vectors=get_appended_vectors,
        model=PATHS.acoustic_model,
    output:
        archive=PATHS.exported_egs,
    log:
        PATHS.get_log_path("export/{system}.egs.{part}"),
    conda:
        "../../envs/torch.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(ESTIMATOR.estimate_loader_mb),
        runtime=estimate_minutes(15 + 2 * SHARD_HOURS),
    params:
        settings=get_stage_params("export"),
        config=get_stage_config("export"),
        examples=get_stage_params("examples"),
        example_config=get_stage_config("examples"),
    script:
        "../scripts/export_egs.py"


rule export_chunks:
    """Write one shard's share of a speaker system's archives in nnet3's format."""
    input:
        frames=get_archives(PATHS.speech_frames, SHARDS),
        ranges=PATHS.training_ranges,
    output:
        directory=directory(PATHS.exported_chunk_directory),
    log:
        PATHS.get_log_path("export/{system}.chunks.{shard}"),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(ESTIMATOR.estimate_range_mb),
        runtime=estimate_minutes(15 + 10 * SHARD_HOURS),
    params:
        settings=get_stage_params("export"),
        config=get_stage_config("export"),
        jobs=PLAN.job_count,
    script:
        "../scripts/export_chunks.py"


rule export_embeddings:
    """Write each set's embeddings for Kaldi or NumPy."""
    input:
        embeddings=expand_shards(PATHS.embeddings),
        table=PATHS.audio_table,
    output:
        directory=directory(PATHS.export_directory),
    log:
        PATHS.get_log_path("export/{system}.{export}"),
    wildcard_constraints:
        export="(kaldi|numpy)_embeddings",
    localrule: IS_SMALL
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(2 * HOURS),
        runtime=estimate_minutes(10 + HOURS / 100),
    script:
        "../scripts/export_embeddings.py"
