"""What turns encoder frames into tokens. Each kind is a `Head`, entered in `catalog`."""
