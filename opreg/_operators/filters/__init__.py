"""Filters of one channel, as image and signal processing use them: `Filter` and `Polyphase`."""
