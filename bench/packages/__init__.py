"""Gradients through the public functions of packages from PyPI, as a scientist would call them.

Each public function of a round is a case, named after its package. It gives an objective and a start.
A round is written whole before it is first run, and is then left as it is.
"""
