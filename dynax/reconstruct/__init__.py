"""Hidden and impaired fields from recordings."""
