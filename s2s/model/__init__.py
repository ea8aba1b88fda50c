"""The model families, each written once for all backends. `s2s.backends` has the legend of shapes."""
