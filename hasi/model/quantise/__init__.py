"""Post-training quantisation: from a float graph and sample images to integer layers."""
