"""The saved model: its zip file, and its settings as JSON."""
