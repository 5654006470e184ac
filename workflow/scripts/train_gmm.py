"""Train a GMM, resuming from its checkpoint if there is one, or MAP-adapt one to the corpus."""

from senone.config.execution import ExecutionConfig
from senone.config.gmm import GmmTrainingConfig, MapAdaptationConfig
from senone.corpus import read_transcripts
from senone.execution.job_context import create_checkpoint, open_job
from senone.features import FeatureReader
from senone.formats.feature_metadata import FeatureTransform
from senone.gmm import Gmm
from senone.gmm.adaptation import adapt_to_corpus
from senone.gmm.training import train_gmm
from senone.gmm.training_set import load_training_set
from senone.hmm.alignment_store import AlignmentStore
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    inputs = snakemake.input
    params = snakemake.params
    config: GmmTrainingConfig | MapAdaptationConfig = params.config
    execution: ExecutionConfig = params.execution
    features = FeatureReader(inputs.features, inputs.speakers, FeatureTransform.from_config(config))
    transcripts = read_transcripts(inputs.text)
    lexicon = Lexicon.load(inputs.lexicon)
    training_set = load_training_set(
        features, transcripts, lexicon, inputs.table, config, snakemake.threads
    )
    if isinstance(config, MapAdaptationConfig):
        prior_model = Gmm.load(inputs.model)
        prior_alignments = AlignmentStore(inputs.alignments, prior_model.hmm.phones)
        model = adapt_to_corpus(
            prior_model, training_set, prior_alignments, config, snakemake.threads
        )
    else:
        alignments = None
        if inputs.alignments:
            alignments = AlignmentStore(inputs.alignments, training_set.phones)
        checkpoint = create_checkpoint(
            params.checkpoint, params.settings, inputs, execution.checkpoint_seconds
        )
        model = train_gmm(training_set, alignments, config, checkpoint, snakemake.threads)
    model.save(snakemake.output.model)
