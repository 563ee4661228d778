"""What runs a graph on which devices, in which precision."""
