"""Search on an NVIDIA GPU. Only `snapshot` may be imported without PyTorch and Triton."""
