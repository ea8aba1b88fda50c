"""The encoder-decoder, written once for every backend. `s2s.backends` has the legend of shapes."""
