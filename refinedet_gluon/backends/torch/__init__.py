"""The PyTorch backend, for GPUs that MXNet does not support. No other package imports PyTorch."""
