"""The derivatives beyond `grad`, `vmap`, and custom rules, as they run inside a trace."""
