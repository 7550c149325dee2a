"""Readers and writers. They know nothing of recipes or the window."""
