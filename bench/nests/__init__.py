"""Twenty numerical kernels written as plain loops: `python -m bench.nests`."""
