"""The x-vector TDNN of Snyder et al. (2018)."""

from torch import Tensor, nn

from senone.speaker.layers import SpeakerEncoder, TdnnBlock, make_mean_weights, pool_statistics


class XvectorEncoder(SpeakerEncoder):
    """The five frame-level layers and the statistics pooling. The layers do not pad in time."""

    def __init__(self, input_dim: int, width: int) -> None:
        super().__init__()
        pooled_dim = width * 1500 // 512  # The published ratio.
        blocks = [
            TdnnBlock(input_dim, width),  # The input transform has spliced its context.
            TdnnBlock(width, width, dilation=2),
            TdnnBlock(width, width, dilation=3),
            TdnnBlock(width, width),
            TdnnBlock(width, pooled_dim),
        ]
        self.layers = nn.Sequential(*blocks)
        self.output_dim = 2 * pooled_dim

    def forward(self, values: Tensor, lengths: Tensor | None = None) -> Tensor:
        for block in self.layers:
            assert isinstance(block, TdnnBlock)
            values = block(values, lengths)
            lengths = block.get_output_lengths(lengths)
        return pool_statistics(values, make_mean_weights(values, lengths))
