"""The calling path: from a call of a transformed function to the compiled program that answers it."""
