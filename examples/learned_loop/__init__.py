"""Train a reasoning step, and test the loop alone."""
