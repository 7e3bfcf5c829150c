"""What fits return: models, their predictions and summaries, and their files."""
