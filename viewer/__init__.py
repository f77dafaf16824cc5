"""The studio and the web player. Exports nothing yet."""
