"""SciPy as compositions of primitives. Each module is imported once the user has imported its namesake."""
