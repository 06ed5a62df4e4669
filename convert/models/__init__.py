"""What we know about models, as data, and how one is recognised. Nothing here changes a weight."""
