% A slip has a handwritten quantity and unit price. Some members hand in a coupon, which takes 1 off the total.
nn(reader, [Image], D, [1,2,3,4,5,6,7,8,9]) :: digit(Image, D).
t(_) :: coupon :- member.

gross(G) :- digit(quantity, Q), digit(price, P), G is Q * P.
total(T) :- gross(T), \+ coupon.
total(T) :- gross(G), coupon, T is G - 1.

query(total(T)).
