"""Programs that use iltn through its public interface; run them as ``python -m examples.NAME``."""
