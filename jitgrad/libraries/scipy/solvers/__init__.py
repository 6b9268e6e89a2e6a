"""SciPy's solvers as loops of the IR.

Each traces the user's callback once (`callbacks`), and searches for the answer in a loop that no gradient
enters. Derivatives are then attached: to roots and minima by the implicit function theorem (`implicit`), to
integrals as further integrals (`integrals`), and to trajectories by taking fixed steps (`sensitivity`).
"""
