"""One rank's graph as steps and loop nests."""
