"""Files of Gaussians. These modules need NumPy, and are imported when first used."""
