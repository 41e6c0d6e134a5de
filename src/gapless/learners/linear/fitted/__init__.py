"""The linear learners on simulators with no list of states, with their passes in BLAS.

`reading` turns a state into numbers, and `coders` turns those into features. `sweeps` fits a plan
to all moves so far, `fits` holds it and plays by it, and `learners` decides when to plan again.
`payoffs` scales their exploration.
"""
