"""Evaluating detections and checking data sets. MXNet is imported only to run a model."""
