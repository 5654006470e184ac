"""The division of a network's outputs among its losses."""

from typing import Literal, NamedTuple


class OutputBlock(NamedTuple):
    """A range of consecutive outputs, with how it is trained and decoded."""

    output_dim: int
    loss: Literal["cross_entropy", "squared_error", "ml", "mmi"] = "cross_entropy"
    loss_weight: float = 1
    prior_scale: float = 1  # Multiplies the log priors that decoding subtracts.
    score_weight: float = 1  # Its weight in decoding, which averages the two blocks of LF-MMI.
