"""Plug-ins that register rules for one library each. Nothing imports them by name."""
