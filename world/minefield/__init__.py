"""The minefield: navigators seek a target among mines while predators hunt them."""
