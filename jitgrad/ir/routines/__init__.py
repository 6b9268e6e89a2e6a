"""Library routines with their derivatives, and the written-out forms that replace them on small arrays."""
