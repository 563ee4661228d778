"""The MXNet backend."""
