"""From a table to the facts, the labels and the network's inputs of its cases.

`evaluation` gives the value of a condition on a table, `binding` says where each fact's value comes from, and
`features` encodes columns for a network. `reading` joins the three to make `Cases`, which `stored` holds compactly for
a whole split, and `items` does so for a user's ``Dataset``. `running` applies rules to a table with no training, and
`unseen` notes the compared values that a table never has.
"""
