"""Detecting objects in images and video."""
