"""The exact check of a knowledge base, and its report."""
