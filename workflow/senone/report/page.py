"""Collect an experiment's results, and render `page.html` with them."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jinja2
import pandas as pd

from senone.experiment.result_paths import ResultPaths, fill_path
from senone.experiment.result_tables import read_data_frame, read_scores
from senone.formats import read_json
from senone.report.alignment_plots import AlignmentPlot
from senone.report.error_analysis import ErrorAnalysis, analyze_word_errors, compute_p_values
from senone.report.experiment_description import read_experiment_description
from senone.report.flow_chart import layout_flow_chart
from senone.report.plotting import Chart, plot_det_curves, plot_training_losses
from senone.report.tables import make_cost_table, make_score_tables
from senone.scoring.transcripts import read_hypotheses, read_references
from senone.text.lexicon import Lexicon

_MAX_PROBLEMS = 40
_TRIAL_COUNT_COLUMNS = ["misses", "targets", "false_alarms", "nontargets"]


def render_report(
    paths: ResultPaths,
    lexicons: Mapping[str, Lexicon],
    speakers: Mapping[str, str],
    alignment_plots: Sequence[AlignmentPlot],
) -> str:
    """Return the page's HTML.

    `lexicons` has each recognizer's lexicon, and `speakers` each test utterance's speaker.
    """
    experiment = read_experiment_description(paths)
    scores = read_scores(paths.scores)
    error_analyses = {
        system: _analyze_recognizer(paths, system, lexicon, speakers)
        for system, lexicon in lexicons.items()
    }
    bootstrap_counts = {
        system: analysis.bootstrap_counts
        for system, analysis in error_analyses.items()
        if len(analysis.bootstrap_counts)
    }
    det_curves = {}
    for system in scores["system"][scores["metric"] == "eer"].unique():
        counts_path = fill_path(paths.verification_scores_by_speaker, system=system)
        bootstrap_counts[system] = _read_test_rows(counts_path, _TRIAL_COUNT_COLUMNS).to_numpy()
        curve_path = fill_path(paths.det_curve, system=system)
        det_curves[system] = _read_test_rows(curve_path, ["misses", "false_alarms"])
    problems = pd.DataFrame()
    if Path(paths.audit_problems).exists():
        problems = read_data_frame(paths.audit_problems)
    return _load_template().render(
        experiment=experiment,
        score_tables=list(make_score_tables(scores)),
        p_values=compute_p_values(bootstrap_counts),
        det_chart=plot_det_curves(det_curves) if det_curves else None,
        set_summaries=read_json(paths.audit_summary)["sets"],
        problems=problems.head(_MAX_PROBLEMS),
        problem_count=len(problems),
        training_charts=_plot_trainings(paths, experiment.systems),
        error_analyses=error_analyses,
        alignment_plots=alignment_plots,
        costs=make_cost_table(paths),
        flow_chart=layout_flow_chart(experiment.systems, experiment.job_count),
        config_json=json.dumps(experiment.config, indent=2, ensure_ascii=False),
    )


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.tests["nan"] = math.isnan
    return environment.get_template("page.html")


def _analyze_recognizer(
    paths: ResultPaths, system: str, lexicon: Lexicon, speakers: Mapping[str, str]
) -> ErrorAnalysis:
    references = read_references(fill_path(paths.transcripts, set="test"), lexicon)
    hypotheses = read_hypotheses(fill_path(paths.hypotheses, system=system, set="test"))
    return analyze_word_errors(references, hypotheses, speakers)


def _read_test_rows(path: str, numeric_columns: list[str]) -> pd.DataFrame:
    table = read_data_frame(path, numeric_columns)
    return table.loc[table["set"] == "test", numeric_columns]


def _plot_trainings(paths: ResultPaths, systems: Iterable[str]) -> dict[str, Chart]:
    """Return a chart for each system that has recorded an epoch."""
    charts = {}
    for system in systems:
        path = fill_path(paths.training_metrics, system=system)
        if Path(path).exists():
            metrics = read_data_frame(path, ["epoch", "loss", "dev_loss"])
            if not metrics.empty:
                charts[system] = plot_training_losses(metrics, chart_id=f"training-{system}")
    return charts
