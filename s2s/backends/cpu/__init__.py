"""C kernels for x86 CPUs, compiled at first use. Without a compiler, torch's operators do their work."""
