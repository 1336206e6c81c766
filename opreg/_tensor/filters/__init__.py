"""Filters of one channel, as image and signal processing use them: `_Filter` and `_Polyphase`."""
