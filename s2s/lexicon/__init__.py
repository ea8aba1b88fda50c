"""Lexicons, from which search takes a shortlist of target tokens for each sentence."""
