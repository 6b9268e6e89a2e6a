"""Control flow: the `LOOP` primitive, its open form, and the passes that simplify it."""
