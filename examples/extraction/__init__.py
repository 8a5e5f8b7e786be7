"""Entities and relations from few labelled sentences, with rules on their types."""
