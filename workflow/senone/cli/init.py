"""Create a directory in which `snakemake` runs an experiment."""

import json
import os
import re
import shutil
from pathlib import Path

from senone import SHARE
from senone.utils.errors import InputError

_SNAKEFILE = '''"""An experiment. config.yaml has its settings, and senone its rules."""

from senone import SNAKEFILE

if not workflow.overwrite_configfiles:

    configfile: "config.yaml"


include: SNAKEFILE


rule experiment:
    default_target: True
    input:
        rules.all.input,
    localrule: True
'''
_CONFIG = """# `snakemake audit` checks the corpus, and `snakemake` runs it all.
name: {name}  # The results go to a directory of this name, under results/.
corpus:  # {count} utterances{speakers}. A missing dev or test set is split from train.
  format: {corpus_format}
  path: {path}
# lexicon: lexicon.txt  # Words and their phones. Default: each letter is a phone.
# lm: lm.arpa  # Default: an n-gram estimated from the training text.
jobs: 2  # Shards. On a cluster, use one for every few hours of speech.
systems:
{systems}"""
_RECOGNIZER_SYSTEMS = """  mono: {kind: mono}
  tri: {kind: tri, align_with: mono}
  sat: {kind: sat, align_with: tri}  # It adapts to each speaker.
  # chain: {kind: sequence, align_with: sat}  # The most accurate, and the slowest to train.
  # xvector: {kind: xvector}  # Speaker embeddings.
"""
_SPEAKER_SYSTEMS = (
    "  xvector: {kind: xvector}  # No transcripts were found, so it learns the speakers.\n"
)
_NO_SPEAKERS_NOTE = ", with no speakers named, which costs accuracy"


def initialize_experiment(directory: Path, config_text: str | None) -> None:
    """Write an experiment with `config_text`, or else the demo. No file is overwritten."""
    names = ["Snakefile", "config.yaml", "profiles", "sge", "slurm"]
    if not config_text:
        names.append("demo")
    if existing := [name for name in names if os.path.lexists(directory / name)]:
        raise InputError(f"{directory} has {', '.join(existing)} already. Name another directory.")
    shutil.copytree(SHARE / "profiles", directory / "profiles", copy_function=shutil.copyfile)
    for name in "sge", "slurm":
        (directory / name).symlink_to(f"profiles/{name}")
    if not config_text:
        shutil.copytree(SHARE / "demo", directory / "demo", copy_function=shutil.copyfile)
    (directory / "config.yaml").write_text(
        config_text or (SHARE / "config/config.yaml").read_text(), "utf-8"
    )
    (directory / "Snakefile").write_text(_SNAKEFILE)


def generate_config(path: Path, corpus_format: str) -> str:
    """Read a corpus's listing, and return the text of a config file that suits it."""
    from senone.config.corpus import CorpusConfig
    from senone.corpus import read_corpus

    corpus = CorpusConfig.from_dict({"format": corpus_format, "path": os.path.abspath(path)})
    utterances = read_corpus(corpus).utterances
    speaker_count = len({utterance.speaker for utterance in utterances})
    name = re.sub(r"\W+", "_", Path(os.path.abspath(path)).stem).strip("_") or "experiment"
    has_speaker_labels = speaker_count < len(utterances)
    has_transcripts = any(utterance.text for utterance in utterances)
    return _CONFIG.format(
        name=json.dumps(name[:100], ensure_ascii=False),
        count=len(utterances),
        speakers=f" of {speaker_count} speakers" if has_speaker_labels else _NO_SPEAKERS_NOTE,
        corpus_format=corpus_format,
        path=json.dumps(corpus.path, ensure_ascii=False),
        systems=_RECOGNIZER_SYSTEMS if has_transcripts else _SPEAKER_SYSTEMS,
    )
