"""The live forecast over OpenIGTLink: the server, its recorder, and the replay client."""
