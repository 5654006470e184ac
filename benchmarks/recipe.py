"""Whole recipes: the GMM systems mono, tri, lda and sat, and from the audio to a scored DNN.

Both toolkits have the same model sizes, passes and alignment beams, and tune their decoding
weights on dev. The DNN has three layers of 512 units, and each toolkit trains it with its usual
method: Kaldi until its schedule ends, and senone for five epochs, or for two on several copies.
"""

import shutil
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import nnet1
from kaldi import SAT_FEATURES, Kaldi
from measure import Comparison, Experiment, Usage
from senone.experiment.result_paths import fill_path
from senone.formats import read_tsv
from task import (
    MONOPHONE_GAUSSIAN_COUNT,
    MONOPHONE_SYSTEM,
    TRIPHONE_GAUSSIAN_COUNT,
    TRIPHONE_LEAF_COUNT,
    TRIPHONE_SIZES,
    Task,
    compute_wer,
)

_KALDI_SEARCH_OPTIONS = "--beam=20 --lattice-beam=10 --max-active=7000 --allow-partial"
_KALDI_LM_WEIGHTS = range(4, 21, 2)
_KALDI_WORD_PENALTIES = (0, 0.5, 1)
_KALDI_MAX_EPOCH_COUNT = 20


def create_recipe_systems(copy_count: int) -> dict[str, dict[str, Any]]:
    return {
        "mono": MONOPHONE_SYSTEM,
        "tri": {"kind": "tri", "align_with": "mono", **TRIPHONE_SIZES},
        "lda": {"kind": "lda", "align_with": "tri", **TRIPHONE_SIZES},
        "sat": {"kind": "sat", "align_with": "lda", **TRIPHONE_SIZES},
        "dnn": {  # These settings were tuned on dev.
            "kind": "frame",
            "align_with": "sat",
            "layers": 3,
            "width": 512,
            "splice": nnet1.SPLICE_FRAMES,
            "plain_bands": 40,
            "dropout": 0.1,
            "augment": {"noise": 0.3, "band_mask": 16},
            "epochs": 5 if copy_count == 1 else 2,
        },
    }


def compare_recipes(task: Task) -> Iterator[Comparison]:
    kaldi = _KaldiRecipe(task)
    kaldi_gmm_usage = kaldi.train.measure_once(kaldi.train_gmms)
    kaldi_dnn_usage = kaldi.train.measure_once(kaldi.train_and_score_dnn)
    kaldi_total_usage = kaldi_gmm_usage.combine_with(kaldi_dnn_usage)
    kaldi_sat_wer = kaldi.score_sat()  # Only for the accuracy, so it is not measured.

    systems = create_recipe_systems(task.copy_count)
    experiment = task.create_experiment("workflow", systems)
    dnn_stage = "Audio to a scored DNN"
    if task.copy_count == 1:
        cold_experiment = task.create_experiment("cold", systems)
        cold_experiment.environment["XDG_CACHE_HOME"] = str(task.directory / "empty cache")
        usage = _measure_full_run(cold_experiment, _get_scores_path(cold_experiment, "dnn"))
        yield Comparison(f"{dnn_stage}, compiling its kernels", 0, kaldi_total_usage, usage)
        # This fills the default kernel cache.
        experiment.build_targets(_get_scores_path(experiment, "dnn"))

    alignment_path = fill_path(experiment.paths.alignments, system="sat", part=1)
    usage = _measure_full_run(experiment, alignment_path)
    accuracy = f"WER {kaldi_sat_wer:.2f}% / {_compute_test_wer(experiment, 'sat'):.2f}%"
    yield Comparison("GMM ladder", 5, kaldi_gmm_usage, usage, accuracy)

    usage = _measure_full_run(experiment, _get_scores_path(experiment, "dnn"))
    accuracy = f"WER {kaldi.dnn_wer:.2f}% / {_compute_test_wer(experiment, 'dnn'):.2f}%"
    yield Comparison(dnn_stage, 4, kaldi_total_usage, usage, accuracy)


class _KaldiRecipe:
    """Kaldi's directory for each set. Call the methods in the order of their definitions."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.train = task.create_kaldi("recipe", "train")
        self._held_out = {name: self.train.create_set_directory(name) for name in ("dev", "test")}
        for set_name, kaldi in self._held_out.items():
            task.prepare_kaldi(kaldi, set_name)
        self.dnn_wer = float("nan")

    def train_gmms(self) -> None:
        kaldi = self.train
        kaldi.extract_features()
        kaldi.train_mono(MONOPHONE_GAUSSIAN_COUNT)
        kaldi.align("mono")
        kaldi.train_tri(TRIPHONE_LEAF_COUNT, TRIPHONE_GAUSSIAN_COUNT)
        kaldi.align("tri")
        kaldi.train_lda(TRIPHONE_LEAF_COUNT, TRIPHONE_GAUSSIAN_COUNT)
        kaldi.align("lda")
        kaldi.train_sat(TRIPHONE_LEAF_COUNT, TRIPHONE_GAUSSIAN_COUNT)
        kaldi.align("sat")

    def train_and_score_dnn(self) -> None:
        """Train on the fMLLR features and alignments of `sat`, and set `dnn_wer`."""
        self.train.make_graph("sat", self._task.lexicon, self._task.lm_path)
        for kaldi in self._held_out.values():
            kaldi.extract_features()
        self._held_out["dev"].align("sat")
        _export_training_data(self.train, "train")
        _export_training_data(self._held_out["dev"], "../dev")
        layer_dims = [40, 512, 512, 512, self.train.count_pdfs("sat")]
        nnet1.train_dnn(self.train, layer_dims, _KALDI_MAX_EPOCH_COUNT)
        self.train.run("ali-to-pdf sat.mdl ark:sat.ali ark:- | analyze-counts ark:- counts")
        for kaldi in self._held_out.values():
            kaldi.estimate_unsupervised_fmllr()
            kaldi.run(
                "nnet-forward --no-softmax --class-frame-counts=../counts "
                f"--feature-transform=../chain ../best {SAT_FEATURES} ark:- | "
                f"latgen-faster-mapped {_KALDI_SEARCH_OPTIONS} --acoustic-scale=0.1 "
                "sat.mdl sat.fst ark:- ark:lat"
            )
        self.dnn_wer = _score_lattices(self._task, self._held_out)

    def score_sat(self) -> float:
        """Return the test WER of `sat`."""
        for kaldi in self._held_out.values():
            kaldi.run(
                f"gmm-latgen-faster {_KALDI_SEARCH_OPTIONS} --acoustic-scale=0.0833 "
                f"sat.mdl sat.fst {SAT_FEATURES} ark:lat"
            )
        return _score_lattices(self._task, self._held_out)


def _export_training_data(kaldi: Kaldi, path_prefix: str) -> None:
    """Write the adapted features in shuffled order, and their pdfs, as nnet1 takes them."""
    kaldi.run(
        f'copy-feats {SAT_FEATURES} "ark,scp:$PWD/adapted.ark,adapted.scp"',
        f"shuf --random-source=adapted.ark adapted.scp >{path_prefix}.scp",
        f"ali-to-pdf sat.mdl ark:sat.ali ark:- | ali-to-post ark:- ark:{path_prefix}.post",
    )


def _score_lattices(task: Task, kaldi_by_set: Mapping[str, Kaldi]) -> float:
    """Return the WER of the test lattices, with the weights that are best on dev."""

    def compute_set_wer(set_name: str, lm_weight: float, word_penalty: float) -> float:
        hypotheses = kaldi_by_set[set_name].read_hypotheses(
            f"lattice-scale --inv-acoustic-scale={lm_weight} ark:lat ark:- | "
            f"lattice-add-penalty --word-ins-penalty={word_penalty} ark:- ark:- | "
            "lattice-best-path ark:- ark,t:-"
        )
        return compute_wer(task.get_transcripts(set_name), hypotheses)

    weight_grid = product(_KALDI_LM_WEIGHTS, _KALDI_WORD_PENALTIES)
    best_weights = min(weight_grid, key=lambda weights: compute_set_wer("dev", *weights))
    return compute_set_wer("test", *best_weights)


def _measure_full_run(experiment: Experiment, target: str) -> Usage:
    """Delete any results, and measure the run that builds `target` from the audio."""
    shutil.rmtree(experiment.paths.root, ignore_errors=True)
    return experiment.measure_once(experiment.build_targets, target)


def _get_scores_path(experiment: Experiment, system: str) -> str:
    return fill_path(experiment.paths.recognition_scores, system=system)


def _compute_test_wer(experiment: Experiment, system: str) -> float:
    scores_path = _get_scores_path(experiment, system)
    experiment.build_targets(scores_path)
    scores = {(row["set"], row["metric"]): row["value"] for row in read_tsv(scores_path)}
    return float(scores["test", "wer"])
