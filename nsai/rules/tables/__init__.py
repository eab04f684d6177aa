"""From a table to the facts, the labels and the network's inputs of its cases.

`columns` evaluates conditions on a chunk of a table, `binding` says where each fact's value comes from, and `features`
encodes columns for a network. `reading` joins the three to make `Cases`, and `items` does so for a user's ``Dataset``.
`running` applies rules to a table with no training.
"""
