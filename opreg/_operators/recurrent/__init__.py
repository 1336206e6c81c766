"""Recurrent layers: LSTM, GRU and the plain RNN."""
