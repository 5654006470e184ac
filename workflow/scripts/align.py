"""Align one part of the corpus, and record each utterance that has no path within the beams."""

from senone.alignment.forced_aligner import STATE_ALIGNMENT_COLUMN_COUNT
from senone.config.decoding import AlignmentConfig
from senone.corpus import read_transcripts
from senone.execution.job_context import open_job
from senone.formats import open_frame_writer, write_rejection_reasons
from senone.inference.recognizer import Recognizer
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: AlignmentConfig = snakemake.params.config
    inputs = snakemake.input
    lexicon = Lexicon.load(inputs.lexicon)
    recognizer = Recognizer(inputs.model, lexicon=lexicon, alignment_config=config)
    reader = recognizer.open_features(inputs.features, inputs.speakers, inputs.vectors)
    transcripts = read_transcripts(inputs.text, keys=reader.store)
    hmm = recognizer.acoustic_model.hmm
    failure_reasons: dict[str, str] = {}
    with open_frame_writer(
        snakemake.output.store,
        STATE_ALIGNMENT_COLUMN_COUNT,
        "int32",
        pdfs=hmm.pdf_count,
        phones=hmm.phones.names,
    ) as write_matrix:
        for features in reader.iter_speaker_groups(inputs.table, transcripts):
            alignments, group_failures = recognizer.aligner.align_states(features, transcripts)
            failure_reasons |= group_failures
            for utterance_id, alignment in alignments.items():
                write_matrix(utterance_id, alignment)
    write_rejection_reasons(snakemake.output.failed, failure_reasons)
