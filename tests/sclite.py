"""NIST's sclite, as the reference for word errors."""

import re
import shutil
import subprocess

import pytest


def run_sclite(directory, references, hypotheses):
    """Return each utterance's substitution, deletion and insertion counts."""
    if not shutil.which("sctk"):
        pytest.skip("sclite (Debian's sctk) is not installed")
    for filename, texts in ("ref", references), ("hyp", hypotheses):
        lines = (f"{' '.join(words)} (s-{index:05})\n" for index, words in enumerate(texts))
        (directory / filename).write_text("".join(lines))
    command = "sctk sclite -r ref trn -h hyp trn -i rm -o pra stdout"
    report = subprocess.check_output(command.split(), cwd=directory, text=True)
    matches = re.findall(r"Scores: .*\) \d+ (\d+) (\d+) (\d+)", report)
    return [tuple(map(int, counts)) for counts in matches]
