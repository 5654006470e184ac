"""Write the experiment's report."""

from functools import cache

from senone.config.stages import ReportStageConfig
from senone.corpus.utterance import stream_utterances
from senone.execution.job_context import open_job
from senone.experiment.result_paths import ResultPaths
from senone.formats import write_text
from senone.inference.recognizer import Recognizer
from senone.report.alignment_plots import make_alignment_plots
from senone.report.page import render_report
from senone.text.lexicon import Lexicon

with open_job(snakemake):
    inputs = snakemake.input
    params = snakemake.params
    config: ReportStageConfig = params.config
    paths: ResultPaths = params.paths
    load_lexicon = cache(Lexicon.load)  # Most systems share one lexicon.
    lexicons = dict(zip(params.recognizers, map(load_lexicon, inputs.lexicons), strict=True))
    utterances = [
        utterance for utterance in stream_utterances(inputs.table) if utterance.set == "test"
    ]
    plots = []
    if system := params.plotted_system:
        tokens = (token for utterance in utterances for token in utterance.text.split())
        recognizer = Recognizer(inputs.model, lexicon=lexicons[system].extend_graphemic(tokens))
        features = recognizer.open_features(inputs.features, inputs.speakers, inputs.vectors)
        plots = list(make_alignment_plots(system, recognizer, features, utterances, config))
    speakers = {utterance.id: utterance.speaker for utterance in utterances}
    write_text(snakemake.output.page, render_report(paths, lexicons, speakers, plots))
