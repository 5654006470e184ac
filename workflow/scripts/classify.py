"""Count each dev and test utterance's labelled frames, and those that are classified correctly."""

from senone.corpus.utterance import stream_utterances
from senone.egs.archive import decode_sparse_labels
from senone.execution.job_context import open_job
from senone.formats import FrameStore, open_tsv_writer
from senone.inference.network_outputs import iter_network_outputs
from senone.inference.recognizer import Recognizer
from senone.scoring.frame_accuracy import count_correct_frames

with open_job(snakemake):
    inputs = snakemake.input
    recognizer = Recognizer(inputs.model)
    reader = recognizer.open_features(inputs.features, inputs.speakers, inputs.vectors)
    labels = FrameStore(inputs.labels)
    reader.store.retain_keys(labels)
    sets = ("dev", "test")
    set_by_utterance = {
        utterance.id: utterance.set
        for utterance in stream_utterances(inputs.table)
        if utterance.set in sets
    }
    all_logits = iter_network_outputs(recognizer, "logits", reader, inputs.table, sets)
    with open_tsv_writer(snakemake.output.counts, ["id", "set", "frames", "right"]) as write_row:
        for utterance_id, logits in all_logits:
            frame_counts = count_correct_frames(decode_sparse_labels(labels[utterance_id]), logits)
            write_row(utterance_id, set_by_utterance[utterance_id], *frame_counts)
