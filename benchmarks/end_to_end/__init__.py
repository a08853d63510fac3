"""The parts of models.py and startup.py, which measure what a user waits for as a whole."""
