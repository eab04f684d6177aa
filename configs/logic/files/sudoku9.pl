% A filled 9x9 Sudoku. The inputs 1 to 81 are its cells, row by row.
nn(digit_net, [Cell], D, [1,2,3,4,5,6,7,8,9]) :: digit(Cell, D).

cell(Cell, R, C) :- between(0, 8, R), between(0, 8, C), Cell is 9 * R + C + 1.
in(row(R), Cell) :- cell(Cell, R, _).
in(column(C), Cell) :- cell(Cell, _, C).
in(box(B), Cell) :- cell(Cell, R, C), B is 3 * (R // 3) + C // 3.

repeats(Unit) :- in(Unit, A), in(Unit, B), A < B, digit(A, D), digit(B, D).
broken :- repeats(_).
valid :- \+ broken.

query(valid).
