"""Export one part's examples for Kaldi's nnet3."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from senone.config.egs import ExampleConfig
from senone.config.export import ExportConfig
from senone.egs.archive import Archives
from senone.egs.export import DEFAULT_EXPORT_BATCH_SIZE, write_nnet3_archive
from senone.egs.loader import Batch
from senone.execution.job_context import open_job
from senone.nnet.devices import DistributedContext
from senone.nnet.model import NeuralModel
from senone.nnet.training.examples import ExampleDataset

with open_job(snakemake):
    config: ExportConfig = snakemake.params.config
    example_config: ExampleConfig = snakemake.params.example_config
    if example_config.batch_size == "auto":
        example_config = replace(example_config, batch_size=DEFAULT_EXPORT_BATCH_SIZE)
    inputs = snakemake.input
    archives = Archives(inputs.frames, inputs.labels)
    dataset = ExampleDataset.open(archives, example_config, inputs.vectors)
    batches: Iterable[Batch] = ()
    if dataset.utterance_ids:
        network_context = NeuralModel.load(inputs.model).network.context
        cpu_context = DistributedContext(torch.device("cpu"))
        batches = dataset.create_loader(example_config, network_context, cpu_context)
    class_count = dataset.streams["output"].frame_source.metadata["pdfs"]
    write_nnet3_archive(snakemake.output.archive, batches, class_count, config)
