"""What every command does around its work: flags, logging, standard output and the exit status."""
