"""Link prediction with mined rules."""
