"""Train a speaker network, resuming from its checkpoint if there is one."""

from senone.config.execution import ExecutionConfig
from senone.config.speaker import EmbedderTrainingConfig
from senone.egs.ranges import Ranges
from senone.execution.job_context import create_checkpoint, open_job
from senone.execution.scratch import copy_to_scratch
from senone.formats import FrameStore
from senone.nnet.devices import DistributedContext, run_on_devices, should_use_gpus
from senone.nnet.training.monitor import TrainingMonitor
from senone.speaker.training import train_embedder

with open_job(snakemake):
    config: EmbedderTrainingConfig = snakemake.params.config
    execution: ExecutionConfig = snakemake.params.execution
    inputs = snakemake.input
    outputs = snakemake.output
    checkpoint = create_checkpoint(
        snakemake.params.checkpoint, snakemake.params.settings, inputs, execution.checkpoint_seconds
    )
    use_gpus = should_use_gpus(execution.device, execution.device_count)

    def train_on_rank(context: DistributedContext) -> None:
        is_main_rank = context.rank == 0
        model = train_embedder(
            FrameStore(*local_paths.values()),
            Ranges.load(inputs.train),
            Ranges.load(inputs.held_out),
            config,
            checkpoint,
            context,
            TrainingMonitor(snakemake.wildcards.system, outputs.metrics if is_main_rank else None),
        )
        if is_main_rank:
            model.save(outputs.model)

    with copy_to_scratch(inputs.frames, execution.scratch, outputs.model) as local_paths:
        run_on_devices(train_on_rank, use_gpus, execution.device_count, snakemake.threads)
