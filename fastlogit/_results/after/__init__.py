"""What a statistician asks of a model after its fit."""
