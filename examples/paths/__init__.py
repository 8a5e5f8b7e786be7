"""Shortest paths on a grid, with the rules of a path as an exact distribution."""
