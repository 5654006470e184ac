"""Decode one shard's dev and test utterances with every pair of LM weight and word penalty."""

from senone.config.decoding import DecodeConfig
from senone.execution.job_context import open_job
from senone.inference.recognizer import Recognizer
from senone.scoring import GridHypotheses, make_weight_grid

with open_job(snakemake):
    config: DecodeConfig = snakemake.params.config
    inputs = snakemake.input
    recognizer = Recognizer(inputs.model, graph_path=inputs.graph, decode_config=config)
    reader = recognizer.open_features(inputs.features, inputs.speakers, inputs.vectors)
    weight_grid = make_weight_grid(config.lm_weights, config.word_penalties)
    hypotheses = GridHypotheses()
    for features in reader.iter_speaker_groups(inputs.table, sets=["dev", "test"]):
        for utterance_id, texts in recognizer.decoder.decode(features, weight_grid).items():
            hypotheses.add_utterance(utterance_id, texts)
    hypotheses.save(snakemake.output.hypotheses)
