"""Images, labels and training batches. Nothing here imports MXNet."""
