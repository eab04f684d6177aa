% A filled 4x4 Sudoku. The inputs 1 to 16 are its cells, row by row.
nn(digit_net, [Cell], D, [1,2,3,4]) :: digit(Cell, D).

cell(Cell, R, C) :- between(0, 3, R), between(0, 3, C), Cell is 4 * R + C + 1.
in(row(R), Cell) :- cell(Cell, R, _).
in(column(C), Cell) :- cell(Cell, _, C).
in(box(B), Cell) :- cell(Cell, R, C), B is 2 * (R // 2) + C // 2.

repeats(Unit) :- in(Unit, A), in(Unit, B), A < B, digit(A, D), digit(B, D).
broken :- repeats(_).
valid :- \+ broken.

query(valid).
