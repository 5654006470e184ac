"""Training examples (egs): archives, chunks, minibatches and sequence supervision."""

from typing import Literal

from senone.config.base import Config, SeedConfig, Size, config_class, declare_setting
from senone.config.features import CmvnMode, DeltaConfig

Precision = Literal["auto", "bfloat16", "float32", "float64"]
SilenceMode = Literal["optional", "compulsory"]
WHOLE_UTTERANCE = -1  # As the only chunk size, it disables splitting.


@config_class
class ChunkConfig(Config):
    """How utterances are split into chunks of consecutive frames."""

    sizes: tuple[int, ...] = declare_setting(
        "The primary chunk size in frames, then alternatives. -1 keeps utterances whole. The "
        "default depends on the kind and the network.",
        default=(8,),
        key="frames",
        minimum=WHOLE_UTTERANCE,
        min_items=1,
        max_items=16,
    )
    overlap: int = declare_setting(
        "The preferred overlap of two primary chunks, in frames.", default=0, minimum=0
    )
    subsampling: int = declare_setting(
        "Input frames per output frame. Chunk sizes are rounded up to multiples of it.",
        default=1,
        minimum=1,
    )
    shift_inputs: bool = declare_setting(
        "Shift the inputs against the outputs by less than `subsampling` frames, differently in "
        "each epoch.",
        default=False,
        key="shift",
    )
    left_context: int | None = declare_setting(
        "Context frames before a chunk. The default is the network's left context.",
        default=None,
        key="left",
        omit_default=True,
        minimum=0,
    )
    right_context: int | None = declare_setting(
        "Context frames after a chunk. The default is the network's right context.",
        default=None,
        key="right",
        omit_default=True,
        minimum=0,
    )
    left_context_initial: int = declare_setting(
        "Replaces `left` in an utterance's first chunk, unless it is -1.",
        default=-1,
        key="left_initial",
        minimum=-1,
    )
    right_context_final: int = declare_setting(
        "Replaces `right` in an utterance's last chunk, unless it is -1.",
        default=-1,
        key="right_final",
        minimum=-1,
    )
    minibatch_rule: str | None = declare_setting(
        "Chunks per minibatch, in Kaldi's `--minibatch-size` syntax and in quotes. The default "
        "gives about `batch_size` frames.",
        default=None,
        key="minibatch",
        omit_default=True,
    )
    drop_short: bool = declare_setting(
        "Skip utterances that are shorter than every chunk size, instead of padding them.",
        default=False,
    )
    drop_remainder: bool = declare_setting(
        "Discard the chunks that fill no allowed minibatch size.",
        default=False,
        key="drop_left_over",
    )


@config_class
class MinibatchConfig(SeedConfig):
    """What every network's loader takes."""

    shuffle_blocks: int = declare_setting(
        "The number of 15-minute blocks that are held in memory and shuffled together. 0 disables "
        "shuffling.",
        default=12,
        minimum=0,
    )
    batch_size: Size = declare_setting(
        "Output frames per minibatch, summed over all devices.", default="auto", minimum=1
    )
    precision: Precision = declare_setting(
        "The floating-point type of examples and training. `auto` uses bfloat16 mixed precision "
        "where the hardware is faster with it, and otherwise float32.",
        default="auto",
    )


@config_class
class ExampleConfig(DeltaConfig, MinibatchConfig):
    """How an acoustic network's examples are assembled from archives."""

    delta_window: int = declare_setting(
        "The frames on each side from which deltas are computed.", default=2, minimum=1, maximum=10
    )
    chunks: ChunkConfig | None = declare_setting(
        "Train on chunks of consecutive frames, instead of single frames.",
        default=None,
        omit_default=True,
    )


@config_class
class ArchiveConfig(SeedConfig):
    """The config of the `egs` stage, which writes archives."""

    cmvn: CmvnMode = declare_setting(key="normalise")
    use_adapted_features: bool = declare_setting(default=False, key="adapted")
    # None except for a `sequence` system.
    silence: SilenceMode | None = declare_setting(default=None, omit_default=True)


@config_class
class SupervisionConfig(Config):
    """The tree and the graphs of sequence training."""

    loss: Literal["ml", "mmi"] = declare_setting(
        "`ml` maximises the likelihood of the transcript, summed over its paths. `mmi` is "
        "lattice-free MMI (LF-MMI), which divides that by the sum over all phone sequences.",
        default="mmi",
    )
    topology: Literal["chain", "idiap"] = declare_setting(
        "The two-state phone topology. In `chain` the first state lasts one frame and the second "
        "is optional. In `idiap` the first has a self-loop and the second lasts one frame.",
        default="chain",
    )
    silence: SilenceMode = declare_setting(
        "Silence before, between and after the words of a training transcript.", default="optional"
    )
    leaf_count: Size = declare_setting(
        "The maximum number of leaves of the decision tree that is built from alignments.",
        default="auto",
        key="leaves",
        minimum=1,
    )
    min_biphone_count: int = declare_setting(
        "In a flat start, a biphone that occurs this often gets its own pdfs. 0 keeps monophones.",
        default=60,
        key="pair_count",
        minimum=0,
    )
    phone_lm_order: Size = declare_setting(
        "The order of the denominator's phone n-gram. `auto` is 2 with under five hours of "
        "speech, and otherwise 4.",
        default="auto",
        minimum=2,
        maximum=4,
    )
    phone_lm_histories: int = declare_setting(
        "The maximum number of three-phone histories in that n-gram.", default=1000, minimum=0
    )


@config_class
class ContextConfig(SupervisionConfig):
    """The config of the `context` stage, which builds the tree and the denominator graph."""

    subsampling: int
