"""One epoch of the same sigmoid DNN, on the same frames and labels.

It includes the global CMVN statistics, and the dev loss before and after the epoch. senone's
checkpoint is written and then removed, so it does not count towards the disk usage.
"""

from collections.abc import Iterator

import torch

import nnet1
from egs_stages import export_to_kaldi
from measure import Comparison, Shell
from senone.formats import read_tsv, write_json
from senone.nnet.devices import is_bfloat16_faster
from task import Task


def compare_epochs(task: Task) -> Iterator[Comparison]:
    kaldi = Shell(task.directory / "nnet1", task.binary_directory)
    senone = Shell(task.directory / "epochs")
    for set_name, archives in task.archives.items():
        streams, utterance_ids = archives.open_streams()
        frames = streams["input"].frame_source
        labels = streams["output"].frame_source
        export_to_kaldi(kaldi, set_name, frames, labels, utterance_ids, compress=False)
    use_bfloat16 = is_bfloat16_faster(torch.device("cpu"), parameter_count=10**9)
    precision = "bfloat16" if use_bfloat16 else "float32"

    def compare_epoch(layer_count: int, width: int) -> Comparison:
        hidden_dims = [width] * layer_count
        layer_dims = [frames.column_count, *hidden_dims, labels.metadata["pdfs"]]
        kaldi_losses: list[float] = []
        kaldi_usage = kaldi.measure_median(
            lambda: kaldi_losses.extend(nnet1.train_dnn(kaldi, layer_dims, max_epoch_count=1))
        )

        config = nnet1.create_recipe_config(
            layers=layer_count, width=width, precision=precision, epochs=1
        )
        job = {"config": config.to_dict(), "archives": task.archives}
        write_json(senone.directory / "job.json", job)
        senone_usage = senone.measure_program("train_dnn.py")
        (metrics,) = read_tsv(senone.directory / "metrics.tsv")

        stage = f"An epoch of {layer_count} × {width}, {precision}"
        accuracy = f"Dev loss {kaldi_losses[-1]:.2f} / {float(metrics['dev_loss']):.2f}"
        return Comparison(stage, 2, kaldi_usage, senone_usage, accuracy)

    yield compare_epoch(layer_count=3, width=512)
    yield compare_epoch(layer_count=4, width=1024)
