"""Tune the decoding weights on dev, then write and score the hypotheses of dev and test."""

from senone.config.stages import ScoreStageConfig
from senone.corpus.utterance import stream_utterances
from senone.execution.job_context import open_job
from senone.formats import open_tsv_writer
from senone.formats.model_metadata import DecodingMetadata
from senone.formats.score_table import SCORE_COLUMNS
from senone.scoring import GridHypotheses, choose_weights, make_weight_grid
from senone.scoring.metrics import METRICS, score_hypotheses
from senone.scoring.transcripts import read_references, write_hypotheses
from senone.text.lexicon import Lexicon

with (
    open_job(snakemake),
    open_tsv_writer(snakemake.output.scores, SCORE_COLUMNS) as write_score,
    open_tsv_writer(snakemake.output.speakers, ["set", "speaker", *METRICS]) as write_speaker,
):
    config: ScoreStageConfig = snakemake.params.config
    inputs = snakemake.input
    lexicon = Lexicon.load(inputs.lexicon)
    references = {name: read_references(inputs[name], lexicon) for name in ("dev", "test")}
    grid_hypotheses = GridHypotheses(*inputs.hypotheses)
    grid = make_weight_grid(config.lm_weights, config.word_penalties)
    grid_index = choose_weights(grid_hypotheses, references["dev"], grid)
    lm_weight, word_penalty = grid.reshape(-1, 2)[grid_index]
    metadata = DecodingMetadata(config, lm_weight, word_penalty, alignment=config)
    metadata.save(snakemake.output.weights)

    utterances = stream_utterances(inputs.table)
    speakers = {
        utterance.id: utterance.speaker for utterance in utterances if utterance.set != "train"
    }
    for set_name, set_references in references.items():
        hypotheses = {key: grid_hypotheses.get_words(key, grid_index) for key in set_references}
        write_hypotheses(snakemake.output[set_name], hypotheses)
        scores = score_hypotheses(set_references, hypotheses, speakers, lexicon)
        for metric, value in scores.overall.items():
            write_score(snakemake.wildcards.system, set_name, metric, value)
        for speaker, metrics in scores.by_speaker.items():
            write_speaker(set_name, speaker, *metrics.values())
