"""Converters from other implementations' weight files."""
