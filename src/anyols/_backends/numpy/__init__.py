"""The tuned NumPy backend."""
