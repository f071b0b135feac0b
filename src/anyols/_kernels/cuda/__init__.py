"""CUDA kernels behind `Backend.kernel` and `Linalg.factor`, and the code that launches them."""
