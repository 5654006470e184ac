"""Make the verification trials of dev and test, none of which has a training speaker."""

from senone.config.stages import TrialsStageConfig
from senone.corpus import read_utterances
from senone.corpus.listing import CorpusListing
from senone.egs.speaker_archive import get_training_speakers
from senone.execution.job_context import open_job
from senone.scoring.trial_lists import add_unusable_utterances, make_held_out_trials

with open_job(snakemake):
    config: TrialsStageConfig = snakemake.params.config
    usable_utterances = read_utterances(snakemake.input.table)
    training_speakers = get_training_speakers(usable_utterances)
    utterances = add_unusable_utterances(usable_utterances, CorpusListing(config.listing_directory))
    for set_name, trial_path in ("dev", config.dev_trials_path), ("test", config.test_trials_path):
        trials = make_held_out_trials(utterances, set_name, trial_path, training_speakers)
        trials.save(snakemake.output[set_name])
