"""Components specific to attack avoidance: perception, schedule and attackers."""
