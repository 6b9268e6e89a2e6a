"""Special functions. Those with a short formula expand into it and fuse; the others are library calls."""
