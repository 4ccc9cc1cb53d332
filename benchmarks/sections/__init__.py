"""One module for each section. registry.py lists them."""
