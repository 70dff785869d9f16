"""Reads packages without installing them: from the store, a folder, or by range request."""
