"""What to build: recipes, their options, and the sequence of an export."""
