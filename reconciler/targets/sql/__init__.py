"""What the SQL targets share: tables whose rows change together with their receipts."""
