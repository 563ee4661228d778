"""Tracing a block to a symbol, and rewriting symbols."""
