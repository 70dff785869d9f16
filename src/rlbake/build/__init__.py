"""The two builders that turn a plan into an image."""
