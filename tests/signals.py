"""Synthetic waveforms."""

import numpy as np


def make_chirp(sample_rate, duration_seconds=3):
    """Return a linear sweep from 200 Hz, in which no two segments are equal."""
    times = np.arange(duration_seconds * sample_rate) / sample_rate
    return 0.3 * np.sin(2 * np.pi * (200 + 150 * times) * times)
