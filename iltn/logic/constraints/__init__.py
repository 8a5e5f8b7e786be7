"""What a plug-in is, and the two common kinds: counts and factors."""
