"""What sources and targets share in talking to servers."""
