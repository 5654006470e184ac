"""Train a speaker model by classifying the speakers of chunks."""

import logging
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from senone.config.base import require_resolved
from senone.config.egs import WHOLE_UTTERANCE
from senone.config.speaker import EmbedderTrainingConfig
from senone.egs import Merger, Splitter, Stream
from senone.egs.loader import Batch, Loader, copy_to_device
from senone.egs.ranges import LABEL_COLUMN, LENGTH_COLUMN, ChunkSource, Ranges
from senone.formats import FrameStore
from senone.formats.checkpoint import Checkpoint
from senone.formats.feature_metadata import FeatureMetadata
from senone.formats.frame_source import FRAMES_PER_HOUR
from senone.nnet.devices import DistributedContext
from senone.nnet.losses.interface import LossOutput
from senone.nnet.training.augmentation import FeatureAugmenter
from senone.nnet.training.factory import create_trainer
from senone.nnet.training.monitor import TrainingMonitor
from senone.speaker.classifier import SpeakerClassifier
from senone.speaker.embedder import EmbedderConfig
from senone.speaker.model import SpeakerModel
from senone.speaker.supervector import GmmSupervector
from senone.utils.seeding import derive_seed

log = logging.getLogger(__name__)

_MAX_PORTION_CHUNKS = 300_000  # Bounds the memory of one loader's index.
_MAX_SAMPLE_CHUNKS = 1000  # For the global CMVN and the supervector's GMM.
_MARGIN_WARM_UP_FRACTION = 0.3  # Of the training, over which the margin rises from 0.
_UNSHUFFLED_WINDOW_BLOCKS = 12


@dataclass(frozen=True)
class SpeakerLoss:
    """Cross-entropy over speakers, with feature augmentation and a warm-up of the margin."""

    augmenter: FeatureAugmenter
    margin: float
    epoch_count: int
    portion_count: int  # The trainer counts each portion as an epoch.

    def __call__(self, network: SpeakerClassifier, batch: Batch, epoch: int) -> LossOutput:
        frames = batch["input"]
        margin = 0.0
        if network.training:
            frames = self.augmenter(frames)
            progress = (epoch + batch.progress) / self.epoch_count / self.portion_count
            margin = self.margin * min(progress / _MARGIN_WARM_UP_FRACTION, 1)
        lengths = None
        if batch.utterance_lengths.min() < frames.shape[1]:  # A chunk is a whole loader utterance.
            lengths = copy_to_device(batch.utterance_lengths, frames.device)
        losses, is_correct = network(frames, lengths, batch["speaker"][:, 0], margin)

        # The objective weights all chunks equally. The reported metrics weight them by length.
        objective = (losses * batch.weights[:, 0]).sum()
        frame_counts = batch.weights.sum(1)
        total_frames = batch.weights.sum()
        loss_sum = losses.detach() @ frame_counts
        correct_frames = (is_correct * frame_counts).sum()
        statistics = torch.stack([loss_sum, total_frames, correct_frames, total_frames])
        return LossOutput(objective, statistics)


def train_embedder(
    store: FrameStore,
    train_ranges: Ranges,
    held_out_ranges: Ranges,
    config: EmbedderTrainingConfig,
    checkpoint: Checkpoint,
    context: DistributedContext,
    monitor: TrainingMonitor,
) -> SpeakerModel:
    """Train on the chunks of `store` that `train_ranges` lists, resuming from `checkpoint`."""
    chunk_hours = int(train_ranges.rows[:, LENGTH_COLUMN].sum()) / FRAMES_PER_HOUR
    config = config.resolve_auto_sizes(store.count_hours(store), chunk_hours)
    if context.is_main_process:
        log.info(
            "Training on %s in %d process(es) with %s",
            context.device,
            context.world_size,
            config.to_params(),
        )
    torch.manual_seed(derive_seed(config.seed, "weights"))
    embedder_config = EmbedderConfig(
        architecture=config.network,
        feature_dim=store.column_count,
        width=require_resolved(config.width),
        embedding_dim=require_resolved(config.embedding_dim),
    )
    is_angular = config.loss == "angular"
    network = SpeakerClassifier(embedder_config, train_ranges.class_count, is_angular)

    features = FeatureMetadata.from_header(store.metadata["features"])
    sample_chunks = _read_sample_chunks(store, train_ranges)
    network.embedder.input_transform.estimate_cmvn(sample_chunks, standard_deviation=1)
    sample_frames = torch.cat(sample_chunks).to(context.device)
    augmenter = FeatureAugmenter(
        config.augmentation, features.extractor_config, sample_frames.mean(0), sample_frames.std(0)
    )
    portion_count = -(-len(train_ranges.rows) // _MAX_PORTION_CHUNKS)
    epoch_count = require_resolved(config.epoch_count)
    loss = SpeakerLoss(augmenter, config.margin, epoch_count, portion_count)

    @lru_cache(1)
    def get_portion_loader(portion_index: int) -> Loader:
        rows = np.array_split(train_ranges.rows, portion_count)[portion_index]
        return _create_loader(store, train_ranges._replace(rows=rows), config, context)

    dev_loader = None
    if len(held_out_ranges.rows):
        dev_loader = _create_loader(store, held_out_ranges, config, context)
    trainer = create_trainer(
        network, loss, config, checkpoint, context, monitor, portion_count=portion_count
    )
    trainer.train(lambda epoch: get_portion_loader(epoch % portion_count), dev_loader)

    supervector = GmmSupervector.fit(
        [chunk.numpy() for chunk in sample_chunks], derive_seed(config.seed, "sounds")
    )
    return SpeakerModel(network.embedder.cpu(), supervector, features)


def _read_sample_chunks(store: FrameStore, ranges: Ranges) -> list[Tensor]:
    """Read evenly spaced chunks, in an order that does not depend on the store's shards."""
    stride = -(-len(ranges.rows) // _MAX_SAMPLE_CHUNKS)
    chunks = dict(ChunkSource(store, ranges.select_rows(slice(None, None, stride))).items())
    return [torch.from_numpy(chunks[key]) for key in sorted(chunks)]


def _create_loader(
    store: FrameStore, ranges: Ranges, config: EmbedderTrainingConfig, context: DistributedContext
) -> Loader:
    chunks = ChunkSource(store, ranges)
    labels = dict(zip(chunks, ranges.rows[:, None, LABEL_COLUMN], strict=True))
    return Loader(
        {"input": Stream(chunks), "speaker": Stream(labels, "utterance")},
        Splitter([WHOLE_UTTERANCE]),
        Merger(require_resolved(config.batch_size)),
        window=config.shuffle_blocks or _UNSHUFFLED_WINDOW_BLOCKS,
        shuffle=config.shuffle_blocks > 0,
        seed=config.seed,
        device=context.device,
        rank=context.rank,
        ranks=context.world_size,
    )
