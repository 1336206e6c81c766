"""The pointwise algorithm."""
