"""Plumbing that several packages share: the cache, the Hub, hashes, progress, graph editing."""
