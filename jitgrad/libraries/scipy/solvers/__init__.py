"""SciPy's solvers, with derivatives.

Each traces the user's callback once (`callbacks`), and searches for the answer where no gradient enters.
Derivatives are then attached: to roots and minima by the implicit function theorem, to integrals as further
integrals, and to trajectories by taking fixed steps.
"""
