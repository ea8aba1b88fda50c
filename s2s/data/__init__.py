"""From files of text to batches of token ids, and from ids back to text."""
