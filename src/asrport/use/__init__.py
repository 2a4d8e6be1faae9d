"""What runs a finished bundle. Nothing here needs torch."""
