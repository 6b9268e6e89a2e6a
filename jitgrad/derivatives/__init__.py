"""Gradients and other derivatives, `vmap`, and custom rules, as they run inside a trace."""
