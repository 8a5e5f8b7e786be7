"""Everything about puzzles but their rules: files, generators and pictures."""
