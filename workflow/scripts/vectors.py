"""Store, by utterance, the i-vectors or x-vectors that a network appends to its input."""

from senone.config.stages import VectorsStageConfig
from senone.corpus import read_utterances
from senone.execution.job_context import open_job
from senone.features.appended_vectors import import_vectors, open_vector_source
from senone.features.corpus_features import read_stored_frame_shift
from senone.formats import FrameSource, FrameStore
from senone.formats.frame_source import InMemorySource
from senone.speaker.backend import ScoringBackend

with open_job(snakemake):
    config: VectorsStageConfig = snakemake.params.config
    inputs = snakemake.input
    source: FrameSource
    if config.vector_path is None:
        backend = ScoringBackend.load(inputs.backend)
        embeddings = FrameStore(*inputs.embeddings).items()
        source = InMemorySource(
            {key: backend.project_vectors(embedding) for key, embedding in embeddings}
        )
    else:
        source = open_vector_source(config.vector_path, config.corpus)
    frame_shift = read_stored_frame_shift(inputs.summary)
    import_vectors(snakemake.output.store, source, read_utterances(inputs.table), frame_shift)
