"""Each module explains one kind of failure, or returns None. `diagnosis` asks them in order."""
