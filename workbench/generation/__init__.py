"""One branch's tokens, and the decode loop that writes them."""
