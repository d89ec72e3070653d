"""The BoardRenderer of each built-in game.

These are outside the games' GameReplay packages, so that drawing a board imports no log reader.
"""
