"""Scenarios, the rules of the games, the clock, run directories and the server.

Terms that all packages use (docs/glossary.md has more):

    lane    one scenario with one seed. A run plays many independent lanes at once
    board   one of a lane's parallel game instances. Only attack avoidance has more than one
    seat    a named player position, such as "navigator-0"
    actor   the object, usually in its own process, that plays one seat in every lane
    tick    one time step of all lanes, made of request-reply rounds with the actors
    cue     a frame's request type, such as "observe"; see `world.simulation.clock`
    mind    a learner's serialized parameters for one lane, as saved, loaded or sent to a mentor
"""
