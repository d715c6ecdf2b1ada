"""What a scene was trained on: the record, where it is kept, and applying it to a capture."""
