"""Tools for finding out why a derivative is wrong, NaN or slow."""
