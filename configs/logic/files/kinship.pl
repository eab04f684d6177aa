% Each example is a chain of people from 0 to N, with links(N). link(I,R) says that person I + 1 is person I's R.
% What is learned is composes(A,B,C): one's A's B is one's C. All that is given is that C has the gender of B.
male(father). male(son). male(brother). male(husband). male(grandfather).
male(grandson). male(uncle). male(nephew). male('father-in-law'). male('son-in-law').
female(mother). female(daughter). female(sister). female(wife). female(grandmother).
female(granddaughter). female(aunt). female(niece). female('mother-in-law'). female('daughter-in-law').

t(_,A,B)::composes(A,B,father);
t(_,A,B)::composes(A,B,son);
t(_,A,B)::composes(A,B,brother);
t(_,A,B)::composes(A,B,husband);
t(_,A,B)::composes(A,B,grandfather);
t(_,A,B)::composes(A,B,grandson);
t(_,A,B)::composes(A,B,uncle);
t(_,A,B)::composes(A,B,nephew);
t(_,A,B)::composes(A,B,'father-in-law');
t(_,A,B)::composes(A,B,'son-in-law') :- male(B).

t(_,A,B)::composes(A,B,mother);
t(_,A,B)::composes(A,B,daughter);
t(_,A,B)::composes(A,B,sister);
t(_,A,B)::composes(A,B,wife);
t(_,A,B)::composes(A,B,grandmother);
t(_,A,B)::composes(A,B,granddaughter);
t(_,A,B)::composes(A,B,aunt);
t(_,A,B)::composes(A,B,niece);
t(_,A,B)::composes(A,B,'mother-in-law');
t(_,A,B)::composes(A,B,'daughter-in-law') :- female(B).

% The links can be composed in any order.
related(I, K, R) :- K =:= I + 1, link(I, R).
related(I, K, C) :-
    First is I + 1, Last is K - 1, between(First, Last, J),
    related(I, J, A), related(J, K, B), composes(A, B, C).

relation(R) :- links(N), related(0, N, R).
query(relation(R)).
