"""Settings as frozen dataclasses, and the recipes that fill them in."""
