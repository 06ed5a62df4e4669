"""Files on web servers and on the Hugging Face hub. Only `remote.py` and what it imports load an HTTP client."""
