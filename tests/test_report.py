"""The report's tables and charts, the closing summary, and the whole page in a browser."""

import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from outputs import read_error_rates
from senone.experiment.result_tables import read_scores
from senone.experiment.summary import format_score_summary
from senone.formats import read_tsv, write_tsv
from senone.formats.score_table import SCORE_COLUMNS
from senone.report.error_analysis import analyze_word_errors, compute_p_values
from senone.report.plotting import encode_spectrogram, plot_det_curves, plot_training_losses
from senone.report.tables import make_score_tables
from workspace import XVECTOR

MARKUP = "<img/src=x/onerror=alert(1)><b>$x^$&amp;"
SCORES = [
    ("NA", "dev", "wer", 9.0),
    ("NA", "test", "wer", 10.0),
    ("NA", "test", "wer_low", 8.0),
    ("NA", "test", "wer_high", 25.0),
    ("007", "dev", "wer", 2.5),
    ("007", "test", "wer", 20.0),
    ("no_dev", "dev", "wer", np.nan),
    ("no_dev", "test", "wer", 1.0),
    ("x", "test", "eer", 11.25),
]


@pytest.mark.long
def test_page_shows_experiment_offline_at_any_width_and_escapes_markup(finished_workspace):
    browser_path = shutil.which("chromium")
    if not browser_path:
        pytest.skip("Chromium is not installed")
    workspace = finished_workspace
    report_path = workspace.results / "report.html"
    assert "data:audio" not in report_path.read_text()
    rows = read_tsv(workspace.directory / "corpus/all.tsv")
    audio = next(row["audio"] for row in rows if row["set"] == "test")
    workspace.replace_text("corpus/all.tsv", f"{audio}\t", f"{audio}\t{(MARKUP + ' ') * 5}")
    workspace.update_config({"report_audio": True, "systems": {"x": XVECTOR}})
    workspace.run()

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        url_schemes = set()
        console_messages = []
        page.on("request", lambda request: url_schemes.add(request.url.partition(":")[0]))
        page.on("console", lambda message: console_messages.append(message.text))
        page.goto(report_path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert url_schemes <= {"file", "data"}
        assert console_messages == []
        for system, wer in read_error_rates(workspace.results).items():
            assert f"{wer:.2f}" in page.locator(".scores tr", has_text=system).inner_text()
        assert page.locator(".differences td[title]").count() == 6
        assert MARKUP[:-1] in page.locator(".words").first.inner_text()
        assert page.locator("img").count() == page.locator("audio").count() == 3
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 50)")
        assert page.locator("#det .series").count() == 1
        assert page.locator(".series").count() == 5
        assert page.locator("#flow rect").count() == 7
        element_ids = page.evaluate("[...document.querySelectorAll('[id]')].map(e => e.id)")
        assert len(element_ids) == len(set(element_ids))
        for text in "CPU s", "torch 2", '"gaussians"':
            assert text in page.inner_text("body")
        for width in 1280, 360:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_summary_keeps_system_names_and_order(tmp_path):
    write_tsv(tmp_path / "scores.tsv", SCORE_COLUMNS, SCORES)
    assert format_score_summary(str(tmp_path)).split("\n") == [
        "",
        "system    dev WER   test WER",
        "NA          9.00%     10.00%",
        "007         2.50%     20.00%",
        "no_dev          -      1.00%",
        "",
        "system    dev EER   test EER",
        "x               -     11.25%",
        "",
        f"The results are in {tmp_path}/",
        "",
    ]


def test_score_tables_choose_best_system_by_dev_only(tmp_path):
    write_tsv(tmp_path / "scores.tsv", SCORE_COLUMNS, SCORES)
    wer_table, eer_table = make_score_tables(read_scores(tmp_path / "scores.tsv"))
    assert wer_table.best_system == "007"
    assert wer_table.rows.loc["NA"].tolist() == [9, 10, 8, 25]
    assert wer_table.axis_maximum == 25
    assert eer_table.best_system is None


def test_error_analysis_ranks_utterances_confusions_and_speakers():
    references = {"1": ["a", "b"], "007": ["NA", "NA", "b"], "2": ["a"], "undecoded": ["c"]}
    hypotheses = {"1": ["A", "b"], "007": ["null", "null", "b"], "2": ["a"]}
    analysis = analyze_word_errors(references, hypotheses, {"1": "x", "007": "x", "2": "y"})
    worst_counts = [(item.id, item.error_count) for item in analysis.worst_utterances]
    assert worst_counts == [("007", 2), ("undecoded", 1)]
    assert analysis.confusions.to_numpy().tolist() == [["NA", "null", 2], ["c", "", 1]]
    speaker_wers = analysis.worst_speakers[["speaker", "wer"]].to_numpy().tolist()
    assert speaker_wers == [["undecoded", 100], ["x", 40], ["y", 0]]
    assert analysis.bootstrap_counts.tolist() == [[2, 3], [0, 2], [0, 1], [1, 1]]


@pytest.mark.parametrize("references", [{}, {"u": []}, {"u": ["a"]}])
def test_error_analysis_accepts_sets_without_errors(references):
    analysis = analyze_word_errors(references, references, {})
    assert analysis.worst_utterances == []
    assert analysis.confusions.empty
    assert len(analysis.bootstrap_counts) == len(references)


def test_paired_bootstrap_finds_consistent_difference_but_not_outlier():
    base_errors = np.arange(20) * 5 + 10
    word_counts = np.full(20, 200)
    error_counts = {
        "base": base_errors,
        "consistent": base_errors - 1,
        "outlier": base_errors + [-40, *[9, -8] * 9, 0],
    }
    p_values = compute_p_values(
        {name: np.column_stack([errors, word_counts]) for name, errors in error_counts.items()}
    )
    assert p_values["base", "consistent"] < 0.01
    assert p_values["base", "outlier"] > 0.2


def test_chart_keeps_system_names_out_of_svg():
    curve = pd.DataFrame({"misses": [0, 0.1, 1], "false_alarms": [1, 0.1, 0]})
    names = ["$\\undefined$", "_hidden", "<script>", "系统"]
    chart = plot_det_curves(dict.fromkeys(names, curve))
    assert list(chart.legend) == names
    assert chart.svg.count('class="series"') == len(names)
    assert not any(name in chart.svg for name in names)


@pytest.mark.parametrize("losses", [[2.0], [np.nan, np.nan], [2.0, np.inf, 1.0]])
def test_training_chart_accepts_single_and_non_finite_losses(losses):
    metrics = pd.DataFrame({"epoch": range(1, len(losses) + 1), "loss": losses})
    chart = plot_training_losses(metrics, "id")
    assert list(chart.legend) == ["train"]
    assert "Epoch" in chart.svg


def test_spectrogram_has_time_on_x_and_dark_peak():
    frames = np.zeros((5, 3), np.float32)
    frames[4, 0] = 20
    image_bytes = encode_spectrogram(frames, dynamic_range=10)
    from matplotlib.image import imread

    expected = np.ones((3, 5))
    expected[-1, 4] = 0
    np.testing.assert_array_equal(imread(io.BytesIO(image_bytes))[..., 0], expected)


def test_plotting_ignores_unwritable_home_and_user_settings(tmp_path):
    (tmp_path / "home").write_text("A file, so that not even root can create directories in it.")
    (tmp_path / "matplotlibrc").write_text("text.usetex: True\n")
    (tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if "XDG_" not in name}
    environment |= {"HOME": f"{tmp_path}/home", "TMPDIR": f"{tmp_path}/tmp", "MPLBACKEND": "absent"}
    script = (
        "import os, pandas\n"
        "from senone.report.plotting import plot_training_losses\n"
        "metrics = pandas.DataFrame({'epoch': [1], 'loss': [1]})\n"
        "assert '>Epoch<' in plot_training_losses(metrics, 'id').svg\n"
        "os._exit(0)\n"  # Like a forked job, it runs no exit handlers.
    )
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=tmp_path, capture_output=True
    )
    assert (process.returncode, process.stderr) == (0, b"")
    assert not any((tmp_path / "tmp").iterdir())
