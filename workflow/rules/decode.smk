"""Decoding, scoring, and the completion of model directories."""

from senone.formats.score_table import SCORE_COLUMNS


rule graph:
    """Build the decoding graph (HCLG) of a tree, for all the systems that share it."""
    input:
        model=PATHS.acoustic_model,
        lexicon=get_lexicon,
        arpa=PATHS.language_model,
    output:
        graph=PATHS.decoding_graph,
    log:
        PATHS.get_log_path("graph/{system}"),
    localrule: IS_SMALL
    conda:
        "../../envs/graph.yaml"
    threads: 1
    resources:
        mem_mb=estimate_graph_memory_mb,
        runtime=estimate_graph_minutes,
    params:
        settings=get_stage_params("graph"),
    script:
        "../scripts/graph.py"


rule decode:
    """Decode one shard's dev and test utterances."""
    input:
        unpack(get_feature_inputs),
        model=PATHS.acoustic_model,
        graph=get_decoding_graph,
        vectors=get_appended_vectors,
        table=PATHS.audio_table,
    output:
        hypotheses=PATHS.shard_hypotheses,
    log:
        PATHS.get_log_path("decode/{system}.{shard}"),
    wildcard_constraints:
        system=match_any(PLAN.gmms),
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_decoder_memory_mb,
        runtime=estimate_inference_minutes(15 + 5 * SHARD_HOURS),
    params:
        settings=get_stage_params("decode"),
        config=get_stage_config("decode"),
    script:
        "../scripts/decode.py"


use rule decode as decode_network with:
    wildcard_constraints:
        system=match_any(PLAN.networks),
    conda:
        "../../envs/torch.yaml"


rule score:
    """Tune the LM weight and the word penalty on dev, and compute the WER."""
    input:
        hypotheses=expand_shards(PATHS.shard_hypotheses),
        table=PATHS.audio_table,
        dev=fill_path(PATHS.transcripts, set="dev"),
        test=fill_path(PATHS.transcripts, set="test"),
        lexicon=get_lexicon,
    output:
        dev=fill_path(PATHS.hypotheses, set="dev"),
        test=fill_path(PATHS.hypotheses, set="test"),
        scores=PATHS.recognition_scores,
        speakers=PATHS.recognition_scores_by_speaker,
        weights=PATHS.decoding_config,
    log:
        PATHS.get_log_path("score/{system}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    params:
        settings=get_stage_params("score"),
        config=get_stage_config("score"),
    script:
        "../scripts/score.py"


rule scores:
    """Concatenate all systems' scores in one table."""
    input:
        tables=[PLAN.get_scores_path(name) for name in PLAN.systems],
    output:
        table=PATHS.scores,
    log:
        PATHS.get_log_path("scores"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    params:
        columns=list(SCORE_COLUMNS),
    script:
        "../scripts/join_tables.py"


rule bundle:
    """Complete a model directory, so that it can be used elsewhere."""
    input:
        graph=get_decoding_graph,
        lexicon=get_lexicon,
        arpa=PATHS.language_model,
    output:
        arpa=PATHS.bundled_language_model,
        graph=PATHS.bundled_graph,
        lexicon=PATHS.bundled_lexicon,
    log:
        PATHS.get_log_path("bundle/{system}"),
    localrule: True
    conda:
        "../../envs/cpu.yaml"
    threads: 1
    resources:
        mem_mb=estimate_memory_mb(),
    script:
        "../scripts/bundle.py"


def get_embedder_files(wildcards):
    name = get_system(wildcards).get_embedding_system(PLAN.systems)
    return {"speaker": PLAN.get_model_path(name), "backend": fill_path(PATHS.backend, system=name)}


use rule bundle as bundle_embedder with:
    input:
        unpack(get_embedder_files),
    output:
        speaker=PATHS.speaker_model,
        backend=PATHS.backend,
    log:
        PATHS.get_log_path("bundle/{system}.embedder"),
    wildcard_constraints:
        system=match_systems_with_stage("vectors"),
