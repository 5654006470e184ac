"""Write one part's frames and numerator graphs as a shuffled, compressed archive."""

from senone.config.egs import ArchiveConfig
from senone.corpus import read_transcripts
from senone.egs.supervision import ChainSupervision, PhoneGraphSource
from senone.egs.writer import open_archive_features, write_graph_archive
from senone.execution.job_context import open_job
from senone.hmm.alignment_store import AlignmentStore
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    config: ArchiveConfig = snakemake.params.config
    inputs = snakemake.input
    outputs = snakemake.output
    supervision = ChainSupervision.load(inputs.context)
    alignments = None
    if inputs.alignments:
        alignments = AlignmentStore(inputs.alignments, supervision.hmm.phones)
    features = open_archive_features(
        config,
        feature_paths=inputs.features,
        cmvn_stats_path=inputs.speakers,
        utterance_table_path=inputs.table,
        gmm_path=inputs.gmm,
        alignment_paths=inputs.alignments,
    )
    lexicon = Lexicon.load(inputs.lexicon)
    transcripts = read_transcripts(inputs.text, keys=features.store)
    phone_graphs = PhoneGraphSource(lexicon, transcripts, alignments, config.silence)
    numerator_tables = supervision.iter_numerator_graphs(phone_graphs, features.store)
    write_graph_archive(outputs.frames, outputs.labels, features, numerator_tables, config.seed)
