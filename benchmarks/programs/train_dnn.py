"""Train the frame classifier that job.json describes, and write its metrics to metrics.tsv."""

from senone.config.training import FrameTrainingConfig
from senone.egs.archive import Archives
from senone.formats import read_json
from senone.formats.checkpoint import Checkpoint
from senone.nnet.devices import DistributedContext, run_on_devices
from senone.nnet.losses.frame import FrameLoss
from senone.nnet.training.acoustic_model import train_network
from senone.nnet.training.examples import ExampleDataset
from senone.nnet.training.monitor import TrainingMonitor


def main() -> None:
    job = read_json("job.json")
    config = FrameTrainingConfig.from_dict(job["config"])
    train_set = ExampleDataset.open(Archives(*job["archives"]["train"]), config)
    dev_set = ExampleDataset.open(Archives(*job["archives"]["dev"]), config)
    loss = FrameLoss(train_set.streams, None, config)
    checkpoint = Checkpoint("checkpoint", str(job["config"]), interval_seconds=999)

    def train_on_device(context: DistributedContext) -> None:
        monitor = TrainingMonitor(metrics_path="metrics.tsv")
        train_network(train_set, dev_set, loss, config, checkpoint, context, monitor)

    run_on_devices(train_on_device, use_gpus=False, world_size=1, thread_count=1)
    checkpoint.path.unlink()


if __name__ == "__main__":
    main()
