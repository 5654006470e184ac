"""The supervision of `sequence` systems: their tree, denominator graph and numerator graphs."""

SEQUENCE_EGS = [PLAN.egs_directories[name] for name in PLAN.list_systems_with_stage("context")]


def get_tree_building_inputs(wildcards):
    """The tree is built on the features of the aligner, if there is one."""
    aligner = get_system(wildcards).aligner
    feature_inputs = list_feature_inputs(aligner or get_system_name(wildcards), SHARDS)
    return feature_inputs | {"aligner": get_optional_model(aligner)}


rule context:
    """Build the decision tree, and for LF-MMI the denominator graph."""
    input:
        unpack(get_tree_building_inputs),
        alignments=get_training_alignments,
        text=TRAIN_TRANSCRIPTS,
        lexicon=get_lexicon,
    output:
        context=PATHS.supervision,
    log:
        PATHS.get_log_path("context/{egs}"),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(LEXICON_MB + 500),
        runtime=estimate_minutes(15 + HOURS / 20),
    params:
        settings=get_stage_params("context"),
        config=get_stage_config("context"),
    script:
        "../scripts/context.py"


rule graph_egs:
    """Write one part's archive, with a numerator graph for each utterance."""
    input:
        unpack(get_feature_inputs),
        context=PATHS.supervision,
        gmm=get_archive_model,
        alignments=get_training_alignments,
        table=PATHS.audio_table,
        text=get_part_transcripts,
        lexicon=get_lexicon,
    output:
        frames=PATHS.archive_frames,
        labels=PATHS.archive_labels,
    log:
        PATHS.get_log_path("egs/{egs}.{part}"),
    wildcard_constraints:
        egs=match_any(SEQUENCE_EGS),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(LEXICON_MB),
        runtime=estimate_minutes(10 + SHARD_HOURS / 2),
    params:
        settings=get_stage_params("egs"),
        config=get_stage_config("egs"),
    script:
        "../scripts/graph_egs.py"
