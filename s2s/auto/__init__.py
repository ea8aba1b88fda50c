"""`--preset auto`: looks at the data, and chooses and trains a model for it."""
