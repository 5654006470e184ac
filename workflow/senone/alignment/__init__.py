"""Forced alignment with a trained model: HMM states for training, and word and phone times.

`acoustic_model` gives GMMs and networks one interface, which the decoder also uses.
"""
