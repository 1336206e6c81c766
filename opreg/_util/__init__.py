"""Small helpers that know nothing of operators."""
