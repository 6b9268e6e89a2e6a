"""pandas' series and frames in a trace."""
