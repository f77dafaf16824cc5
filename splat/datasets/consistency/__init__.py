"""Testing a capture's cameras, seed points and photos against each other, before it is trained."""
