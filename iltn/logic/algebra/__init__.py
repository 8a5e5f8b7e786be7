"""What truths can be combined by: semantics, means and semirings."""
