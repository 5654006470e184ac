"""Beam search: for forced alignment and for recognition."""

from senone.config.base import Config, config_class, declare_setting


@config_class
class AlignmentConfig(Config):
    beams: tuple[float, ...] = declare_setting(
        "Forced alignment tries each beam in turn, and then records the utterance as failed.",
        default=(10.0, 40.0),
        exclusive_minimum=0,
        min_items=1,
    )


@config_class
class DecodeConfig(Config):
    """The beam search, and the grid of weights that is tuned on the dev set."""

    acoustic_scale: float = declare_setting(
        "Multiplies the log-likelihoods during the search. The beams are in scaled units.",
        default=0.0833,
        exclusive_minimum=0,
    )
    beam: float = declare_setting(
        "Paths whose cost exceeds the best by more than this are pruned.",
        default=16.0,
        exclusive_minimum=0,
    )
    max_active: int = declare_setting(
        "The beam narrows to keep about this many active states per frame.",
        default=7000,
        minimum=10,
    )
    lattice_beam: float = declare_setting(
        "Complete paths within this cost of the best are rescored with each pair of weights.",
        default=8.0,
        minimum=0,
    )
    adaptation_passes: int = declare_setting(
        "Decoding passes that only estimate a new speaker's fMLLR transform.",
        default=2,
        minimum=0,
        maximum=5,
    )
    adaptation_beam: float = declare_setting(
        "The beam of those passes.", default=10.0, exclusive_minimum=0
    )
    lm_weights: tuple[float, ...] = declare_setting(
        "The language model weights (inverse acoustic scales) to try.",
        default=(6.0, 7.0, 8.0, 10.0, 12.0, 14.0, 16.0, 18.0, 20.0, 23.0, 26.0, 30.0),
        exclusive_minimum=0,
        min_items=1,
    )
    word_penalties: tuple[float, ...] = declare_setting(
        "The word insertion penalties to try.",
        default=(-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0),
        min_items=1,
    )
