"""Code that is written for CuPy, in a trace."""
