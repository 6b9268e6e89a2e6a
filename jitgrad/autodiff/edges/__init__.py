"""Points where the chain rule alone does not give the derivative."""
