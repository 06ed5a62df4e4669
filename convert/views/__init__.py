"""Looking inside a checkpoint. Each module gives data or lines of text; only the command line prints."""
