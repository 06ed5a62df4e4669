"""Element types, the tensor, and ways to view and decode it. Nothing here knows a format."""
