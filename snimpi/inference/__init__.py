"""A trained model's predictions."""
