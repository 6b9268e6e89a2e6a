"""What differentiating a loop takes: its adjoint, its tapes, and the masks that it carries."""
