"""What a GPU adds to the fused backend: cuDNN, Triton kernels and CUDA graphs."""
