"""Graph passes that exist only for MXNet's CPU kernels."""
