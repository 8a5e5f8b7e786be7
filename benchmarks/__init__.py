"""Every public feature, timed beside its peers on the same inputs. Run ``python -m benchmarks``."""
