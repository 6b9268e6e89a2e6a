"""Back ends: each turns the loop trees of a plan into code, and runs it."""
