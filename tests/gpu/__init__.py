"""`python tests/gpu`: everything that is checked and measured on a card."""
