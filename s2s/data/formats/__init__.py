"""One reader for each format that pairs come in. `table.py` turns what they read into the same rows."""
