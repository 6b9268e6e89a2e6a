"""Exact gradients of NumPy functions, compiled to fused CPU and CUDA kernels."""
