"""Compute the phone boundaries of one shard, and score how well each transcript fits."""

from senone.alignment.phone_table import PHONE_TABLE_COLUMN_COUNT
from senone.config.decoding import AlignmentConfig
from senone.corpus import read_transcripts
from senone.execution.job_context import open_job
from senone.formats import open_frame_writer, open_tsv_writer
from senone.formats.tsv import read_tsv_cells
from senone.inference.recognizer import Recognizer
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: AlignmentConfig = snakemake.params.config
    inputs = snakemake.input
    tokens = (token for _, text in read_tsv_cells(*inputs.text) for token in text.split())
    lexicon = Lexicon.load(inputs.lexicon).extend_graphemic(tokens)
    recognizer = Recognizer(inputs.model, lexicon=lexicon, alignment_config=config)
    reader = recognizer.open_features(inputs.features, inputs.speakers, inputs.vectors)
    transcripts = read_transcripts(*inputs.text, keys=reader.store)
    with (
        open_frame_writer(
            snakemake.output.store,
            PHONE_TABLE_COLUMN_COUNT,
            phones=recognizer.aligner.phones.names,
            period=recognizer.metadata.features.frame_shift,
        ) as write_matrix,
        open_tsv_writer(snakemake.output.scores, ["id", "score"]) as write_row,
    ):
        for features in reader.iter_speaker_groups(inputs.table, transcripts):
            alignments = recognizer.aligner.align_phones(features, transcripts)
            for utterance_id, alignment in alignments.items():
                write_matrix(utterance_id, alignment.phones)
                write_row(utterance_id, f"{alignment.score:.3f}")
