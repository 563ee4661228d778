"""The SSD augmentation: the geometry is sampled first, so the pixels are resampled only once."""
