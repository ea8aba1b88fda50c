"""One reader for each file format that pairs come in. `table.py` turns their records into uniform rows."""
