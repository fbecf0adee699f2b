"""The integer layers, their arithmetic, and the fast kernels of `hasi.model.integer`."""
