"""`Elementwise`: a short program that is run on each element of arrays that broadcast together."""
