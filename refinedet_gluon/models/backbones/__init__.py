"""Feature extractors. Each maps images to four feature maps, at strides 8, 16, 32 and 64."""
