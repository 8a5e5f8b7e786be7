"""Hierarchical multi-label classification: one network, used with its rules in four ways."""
