% A 4x4 grid with the nodes 0 to 15, row by row. The inputs 1 to 24 show its edges.
nn(edge_net, [Edge]) :: open(Edge).

joins(Edge, A, B) :- between(0, 15, A), A mod 4 < 3, B is A + 1, Edge is A - A // 4 + 1.
joins(Edge, A, B) :- between(0, 11, A), B is A + 4, Edge is A + 13.

step(A, B) :- (joins(Edge, A, B) ; joins(Edge, B, A)), open(Edge).
reached(0).
reached(B) :- reached(A), step(A, B).

query(reached(15)).
