"""The recurrent encoder-decoder with attention."""
