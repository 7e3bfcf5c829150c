"""A model's predictions in other languages."""
