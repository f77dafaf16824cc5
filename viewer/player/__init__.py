"""The player: a static WebGL2 page that streams a .tsplat. docs/player.md is its manual."""
