"""Formulas as immutable trees, and their text form. Nothing here holds a tensor."""
