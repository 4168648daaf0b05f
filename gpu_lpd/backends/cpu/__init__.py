"""The NumPy backend. Each stage is also the reference implementation of its CUDA kernel."""
