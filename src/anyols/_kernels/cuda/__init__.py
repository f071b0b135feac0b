"""CUDA kernels behind `Backend.gram` and `Backend.factor`, and the code that launches them."""
