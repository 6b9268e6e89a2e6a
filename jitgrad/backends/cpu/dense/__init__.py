"""Matrix products and factorisations as native steps, which run on the pool and never enter Python."""
