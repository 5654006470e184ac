"""Write and read examples of 8 frames, with 16 frames of context on each side.

Each toolkit starts from the features in its native format, and from the same alignments.
"""

from collections.abc import Iterator, Sequence

from kaldi import join_values
from measure import Comparison, Shell
from senone.experiment.result_paths import fill_path
from senone.formats import FrameSource
from senone.formats.kaldi import archive_writer, encode_matrix
from task import Task

_KALDI_WRITE_COMMAND = (
    "nnet3-get-egs --num-pdfs={pdf_count} --num-frames=8 --left-context=16 --right-context=16 "
    "ark:train.ark ark,s,cs:train.post ark:- | "
    "nnet3-copy-egs --random=true ark:- ark:1.raw ark:2.raw;"
    "for n in 1 2; do nnet3-shuffle-egs ark:$n.raw ark:$n.egs; rm $n.raw; done"
)
_KALDI_READ_COMMAND = (
    "for n in 1 2; do nnet3-shuffle-egs --buffer-size=5000 ark:$n.egs ark:- | "
    "nnet3-merge-egs --minibatch-size=512 ark:- ark:/dev/null; done"
)


def export_to_kaldi(
    kaldi: Shell,
    set_name: str,
    frames: FrameSource,
    labels: FrameSource,
    utterance_ids: Sequence[str],
    *,
    compress: bool,
) -> None:
    """Write `frames` as `set_name`.ark and .scp, and the pdfs of `labels` as `set_name`.post."""
    script_lines = []
    with archive_writer(kaldi.directory / f"{set_name}.ark") as write_object:
        for utterance_id in utterance_ids:
            matrix = encode_matrix(frames[utterance_id], "auto" if compress else None)
            location = write_object(utterance_id, matrix)
            script_lines.append(f"{utterance_id} {location}")
    kaldi.write_lines(f"{set_name}.scp", script_lines)
    alignment_lines = (
        f"{utterance_id} {join_values(labels[utterance_id][:, -1].tolist())}"
        for utterance_id in utterance_ids
    )
    kaldi.write_lines("ali", alignment_lines)
    kaldi.run(f"ali-to-post ark:ali ark:{set_name}.post")


def compare_examples(task: Task) -> Iterator[Comparison]:
    kaldi = Shell(task.directory / "kaldi_egs", task.binary_directory)
    senone = Shell(task.directory / "egs")
    frames, labels = task.open_training_archive()
    export_to_kaldi(kaldi, "train", frames, labels, sorted(frames), compress=True)

    paths = task.stage_experiment.paths
    feature_directory = task.stage_experiment.read_plan().feature_directories["dnn"]
    write_command = _KALDI_WRITE_COMMAND.format(pdf_count=labels.metadata["pdfs"])
    kaldi_usage = kaldi.measure_median(kaldi.run, write_command)
    senone_usage = senone.measure_program(
        "write_egs.py",
        fill_path(paths.feature_shard, features=feature_directory, shard=1),
        fill_path(paths.cmvn_stats, features=feature_directory),
        fill_path(paths.alignments, system="tri", part=1),
    )
    yield Comparison("Features to shuffled egs", 5, kaldi_usage, senone_usage)

    kaldi_usage = kaldi.measure_median(kaldi.run, _KALDI_READ_COMMAND)
    senone_usage = senone.measure_program("read_egs.py")
    yield Comparison("Archives to minibatches", 3, kaldi_usage, senone_usage)
