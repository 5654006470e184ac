"""The benchmarks' corpus: copies of AN4, prepared for both Kaldi and senone."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from kaldi import Kaldi
from measure import Experiment
from senone.config.corpus import CorpusConfig, CorpusFormat
from senone.corpus import SETS, Utterance, read_corpus
from senone.egs.archive import Archives
from senone.experiment.result_paths import fill_path
from senone.formats import FrameStore, write_tsv
from senone.scoring import count_errors
from senone.text.lexicon import Lexicon
from senone.utils.types import WordsByUtterance

MONOPHONE_GAUSSIAN_COUNT = 1000
TRIPHONE_LEAF_COUNT = 600
TRIPHONE_GAUSSIAN_COUNT = 9000
MONOPHONE_SYSTEM: dict[str, Any] = {"kind": "mono", "gaussians": MONOPHONE_GAUSSIAN_COUNT}
TRIPHONE_SIZES = {"leaves": TRIPHONE_LEAF_COUNT, "gaussians": TRIPHONE_GAUSSIAN_COUNT}

# For the benchmarks of single stages. Without dither, all copies of an utterance have the same
# features, in both toolkits.
STAGE_SYSTEMS = {
    "mono": MONOPHONE_SYSTEM | {"features": {"dither": 0}},
    "tri": {
        "kind": "tri",
        "align_with": "mono",
        "learn_pronunciations": False,
        "features": {"dither": 0},
        **TRIPHONE_SIZES,
    },
    "mfcc": MONOPHONE_SYSTEM,
    "fbank": MONOPHONE_SYSTEM | {"features": {"kind": "fbank", "bands": 40}},
    "plain_fbank": MONOPHONE_SYSTEM | {"features": {"kind": "fbank", "bands": 40, "dither": 0}},
    "dnn": {"kind": "frame", "align_with": "tri"},
    "chain": {"kind": "sequence", "align_with": "tri", "phone_lm_order": 4},
}


class Task:
    """`copy_count` copies of AN4, each with distinct speaker ids.

    The dev set is eight speakers of AN4's training set.
    """

    def __init__(
        self, directory: Path, binary_directory: Path, an4_directory: Path, copy_count: int
    ) -> None:
        self.directory = directory
        self.binary_directory = binary_directory
        self.copy_count = copy_count
        self.utterances = sorted(
            Utterance(
                id=f"{copy_index}-{utterance.speaker}-{utterance.id}",
                speaker=f"{copy_index}-{utterance.speaker}",
                set=utterance.set,
                audio=utterance.audio,
                text=utterance.text,
            )
            for utterance in read_split_corpus("sphinx", an4_directory)
            for copy_index in range(copy_count)
        )
        self.manifest_path = directory / "corpus.tsv"
        self.lexicon_path = an4_directory / "etc/an4.dic"
        self.lm_path = an4_directory / "etc/an4.lm"
        self.lexicon = Lexicon.read(self.lexicon_path)
        write_manifest(self.manifest_path, self.utterances)

    def get_transcripts(self, *set_names: str) -> dict[str, list[str]]:
        return {
            utterance.id: utterance.text.split()
            for utterance in self.utterances
            if utterance.set in set_names
        }

    def create_experiment(self, name: str, systems: Mapping[str, Any]) -> Experiment:
        settings = {
            "corpus": {"format": "manifest", "path": self.manifest_path},
            "lexicon": self.lexicon_path,
            "lm": self.lm_path,
            "systems": systems,
        }
        return Experiment(self.directory / name, settings)

    def create_kaldi(self, name: str, *set_names: str) -> Kaldi:
        """Return a Kaldi directory with the utterances of `set_names`, by default of all sets."""
        kaldi = Kaldi(self.directory / name, self.binary_directory)
        self.prepare_kaldi(kaldi, *(set_names or SETS))
        return kaldi

    def prepare_kaldi(self, kaldi: Kaldi, *set_names: str) -> None:
        kaldi.prepare_data([item for item in self.utterances if item.set in set_names])
        kaldi.prepare_language(self.lexicon, self.get_transcripts(*set_names))

    @cached_property
    def stage_experiment(self) -> Experiment:
        """The experiment that the single stages share. Each builds the files that it needs."""
        experiment = self.create_experiment("stages", STAGE_SYSTEMS)
        experiment.build_targets(experiment.paths.audio_table)
        return experiment

    @cached_property
    def archives(self) -> dict[str, Archives]:
        """The `train` and `dev` archives, of 40 filterbank energies and the pdfs of `tri`."""
        experiment = self.stage_experiment
        egs_directory = experiment.read_plan().egs_directories["dnn"]
        archives = {}
        targets = []
        for set_name, part in ("train", "1"), ("dev", "dev"):
            frames_path = fill_path(experiment.paths.archive_frames, egs=egs_directory, part=part)
            labels_path = fill_path(experiment.paths.archive_labels, egs=egs_directory, part=part)
            archives[set_name] = Archives([frames_path], [labels_path])
            targets.append(frames_path)
        experiment.build_targets(*targets)
        return archives

    def open_training_archive(self) -> tuple[FrameStore, FrameStore]:
        """Return the training set's frames and labels."""
        archives = self.archives["train"]
        return FrameStore(*archives.frames), FrameStore(*archives.labels)


def read_split_corpus(corpus_format: CorpusFormat, directory: Path) -> list[Utterance]:
    """Return a corpus's utterances in a fixed split, with `directory` joined to the audio paths."""
    config = CorpusConfig(
        format=corpus_format, path=str(directory), held_out_fraction=0.1, split_seed=0
    )
    return [
        utterance._replace(audio=str(directory / utterance.audio))
        for utterance in read_corpus(config).utterances
    ]


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    rows = ((item.id, item.speaker, item.set, item.audio, item.text) for item in utterances)
    write_tsv(path, ["id", "speaker", "set", "audio", "text"], rows)


def compute_wer(references: WordsByUtterance, hypotheses: WordsByUtterance) -> float:
    """Return the WER in percent. The words of an utterance without a hypothesis are deletions."""
    error_count = 0
    word_count = 0
    for utterance_id, reference in references.items():
        error_count += sum(count_errors(reference, hypotheses.get(utterance_id, [])))
        word_count += len(reference)
    return round(100 * error_count / word_count, 2)
