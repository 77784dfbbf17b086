"""What the directory and Parquet targets share: a folder whose files change together with their receipts."""
