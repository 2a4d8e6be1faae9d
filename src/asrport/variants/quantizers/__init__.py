"""The methods that round weights into a format."""
