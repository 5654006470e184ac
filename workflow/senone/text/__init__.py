"""Pronunciation lexicons, and the text normalization that matches transcripts to them."""
