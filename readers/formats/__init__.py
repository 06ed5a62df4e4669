"""One module for each container."""
