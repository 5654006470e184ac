"""Train an acoustic network, resuming from its checkpoint if there is one."""

from senone.config.execution import ExecutionConfig
from senone.config.training import FrameTrainingConfig, SequenceTrainingConfig
from senone.corpus import read_transcripts
from senone.egs.archive import Archives
from senone.egs.supervision import ChainSupervision
from senone.execution.job_context import create_checkpoint, open_job
from senone.execution.scratch import copy_to_scratch
from senone.formats import (
    FrameStore,
    read_rejection_reasons,
    write_json,
    write_rejection_reasons,
    write_tsv,
)
from senone.gmm import Gmm
from senone.hmm.model import Hmm
from senone.nnet.devices import DistributedContext, run_on_devices, should_use_gpus
from senone.nnet.losses.frame import FrameLoss
from senone.nnet.losses.interface import AcousticLoss
from senone.nnet.losses.sequence import SequenceLoss
from senone.nnet.model import FRAME_COUNT_COLUMNS, NeuralModel
from senone.nnet.training.acoustic_model import (
    TrainingResult,
    find_curriculum_utterances,
    train_network,
)
from senone.nnet.training.examples import ExampleDataset
from senone.nnet.training.initialization import load_transform_matrix
from senone.nnet.training.monitor import TrainingMonitor

config: FrameTrainingConfig | SequenceTrainingConfig = snakemake.params.config
execution: ExecutionConfig = snakemake.params.execution
inputs = snakemake.input
outputs = snakemake.output


def get_local_archives(frame_paths: list[str], label_paths: list[str]) -> Archives:
    return Archives(
        [local_paths[path] for path in frame_paths], [local_paths[path] for path in label_paths]
    )


def train_on_device(distributed_context: DistributedContext) -> None:
    train_archives = get_local_archives(inputs.frames, inputs.labels)
    dev_archives = get_local_archives(inputs.dev_frames, inputs.dev_labels)
    train_set = ExampleDataset.open(train_archives, config, inputs.vectors, inputs.weights)
    dev_set = ExampleDataset.open(dev_archives, config, inputs.vectors, inputs.weights)
    train_set.require_utterances()

    loss: AcousticLoss
    if isinstance(config, SequenceTrainingConfig):
        supervision = ChainSupervision.load(inputs.context)
        numerator_tables = FrameStore(*train_archives.labels, *dev_archives.labels)
        loss = SequenceLoss(supervision, numerator_tables, config, distributed_context.device)
    else:
        loss = FrameLoss(train_set.streams, Hmm.load(inputs.gmm) if inputs.gmm else None, config)

    source_model = NeuralModel.load(inputs.initial_model) if inputs.initial_model else None
    metrics_path = outputs.metrics if distributed_context.is_main_process else None
    result = train_network(
        train_set,
        dev_set,
        loss,
        config,
        checkpoint,
        distributed_context,
        TrainingMonitor(snakemake.wildcards.system, metrics_path),
        source_model=source_model,
        transform_matrix=None if source_model else load_transform_matrix(config.input, inputs.gmm),
        curriculum_ids=find_curriculum_utterances(read_transcripts(*inputs.text), config),
    )
    if distributed_context.is_main_process:
        write_results(result)


def write_results(result: TrainingResult) -> None:
    model = result.model
    if config.use_adapted_features:
        model = model.with_adaptation_gmm(Gmm.load(inputs.gmm))
    model.save(outputs.model)
    write_json(outputs.examples, result.train_loader.compute_statistics())
    skip_reasons = result.skip_reasons | read_rejection_reasons(*inputs.unweighted)
    write_rejection_reasons(outputs.skipped, skip_reasons)
    write_tsv(outputs.counts, FRAME_COUNT_COLUMNS, model.count_frames_per_class())


with open_job(snakemake):
    checkpoint = create_checkpoint(
        snakemake.params.checkpoint, snakemake.params.settings, inputs, execution.checkpoint_seconds
    )
    use_gpus = should_use_gpus(execution.device, execution.device_count)
    archive_paths = [*inputs.frames, *inputs.labels, *inputs.dev_frames, *inputs.dev_labels]
    with copy_to_scratch(archive_paths, execution.scratch, outputs.model) as local_paths:
        run_on_devices(train_on_device, use_gpus, execution.device_count, snakemake.threads)
