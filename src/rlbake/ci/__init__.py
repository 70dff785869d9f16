"""What a CI job asks: the build matrix, lock diffs and the catalogue."""
