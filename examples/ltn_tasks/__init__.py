"""The seven classic tasks of Logic Tensor Networks (Badreddine et al., 2022)."""
