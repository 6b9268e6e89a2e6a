"""The array IR. Builders simplify as they build, so a graph is always in simplified form."""
