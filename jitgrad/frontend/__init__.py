"""Runs the user's Python through hooks, which decide each call, read and write."""
