"""The commands' results as plain data and files."""
