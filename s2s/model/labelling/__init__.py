"""The families that give each source token a label: a recurrent labeller, and an n-gram of tokens and labels."""
