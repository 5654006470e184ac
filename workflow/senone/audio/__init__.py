"""Waveforms: reading and resampling audio files, and augmentation with noise and RIRs."""
