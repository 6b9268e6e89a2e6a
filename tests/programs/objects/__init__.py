"""A search of generated programs over objects, for ways in which capture parts from plain Python."""
