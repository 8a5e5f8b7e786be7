"""Knowledge-graph completion with embeddings and rules."""
