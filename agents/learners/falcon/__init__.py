"""FALCON (Tan, Lu and Xiao 2008): fuzzy ART categories that map a state and an action to a value.

art.py has its equations, td_falcon.py the temporal-difference rule, and the rest is optimisation.
"""
