"""Certifying V* with draws from any state.

`search` runs the rounds. `survey` says what their draws show, and `forecast` plans the next ones.
`audit` proves the lower end, and `certificates.occupancy` the upper. None of them sees the model:
the search yields the choices that it wants drawn, and is sent their outcomes.
"""
