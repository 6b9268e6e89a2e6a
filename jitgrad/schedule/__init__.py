"""From a graph to kernels, library calls and a buffer plan, for any target."""
