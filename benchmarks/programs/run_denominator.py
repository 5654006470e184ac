"""Repeat the denominator's forward-backward, and write its total log probability to `total`.

run_denominator.cc does the same with Kaldi, on the same network outputs.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from senone.egs.supervision import ChainSupervision
from senone.nnet.devices import DistributedContext, run_on_devices
from senone.nnet.losses.forward_backward import ForwardBackward


def main(supervision_path: str, *arguments: str) -> None:
    pdf_count, sequence_count, frame_count, minibatch_count = map(int, arguments[:4])
    leaky_hmm_coefficient = float(arguments[4])
    supervision = ChainSupervision.load(supervision_path)
    lengths = np.full(sequence_count, frame_count)
    sequences, frames, pdfs = np.ogrid[:sequence_count, :frame_count, :pdf_count]
    outputs = torch.tensor(2 * np.sin(sequences + 3 * frames + pdfs * pdfs)).float()

    def run_minibatches(_context: DistributedContext) -> None:
        forward_backward = ForwardBackward(supervision.denominator, leaky_hmm_coefficient)
        for _ in range(minibatch_count):
            log_probabilities, _gradient = forward_backward.compute_denominator(outputs, lengths)
        Path("total").write_text(str(float(log_probabilities.sum())))

    run_on_devices(run_minibatches, use_gpus=False, world_size=1, thread_count=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
