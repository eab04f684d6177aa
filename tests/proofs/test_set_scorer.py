"""The set scorer and what is built on it, against plain loops over strings that follow the docstrings."""

import itertools
import math
from random import Random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoModel, AutoTokenizer

from nsai.proofs.models.set_losses import BeamLevel, Choice, set_loss
from nsai.proofs.models.set_scorer import Question, SetScorer
from nsai.proofs.models.shortlist import PoolIndex, Shortlister
from nsai.proofs.models.words import WordEncoder

FEATURES = 32
GOAL, MEMBER, REST = range(3)
STEM_OF = {"bab": "bab", "Babs": "bab", "kok": "kok", "koks": "kok", "mim": "mim", "tut": "tut", "zez": "zez"}


@pytest.fixture(scope="module")
def encoder(tiny):
    return WordEncoder(str(tiny / "bert"))


def random_scorer(sees_rest):
    scorer = SetScorer(FEATURES, sees_rest).eval()
    for embedding in (scorer.role, scorer.size):  # they start at zero, which would hide a wrong index
        nn.init.normal_(embedding.weight)
    return scorer


def random_subsets(count):
    """So few words that they often repeat and overlap. Sentences recur in other sets, and some have no word."""
    rng = Random(0)
    texts = sorted({" ".join(rng.choices(list(STEM_OF), k=rng.randrange(5))) or "?" for _ in range(40)})
    subsets = []
    for _ in range(count):
        pool = tuple(rng.sample(texts, rng.randint(1, 5)))
        question = Question(rng.choice(texts), pool, frozenset(rng.sample(texts, 10)), subgoal=rng.random() < 0.5)
        subsets.append((question, tuple(rng.sample(pool, rng.randint(0, len(pool))))))
    return subsets


def stems(text):
    return [STEM_OF[word] for word in text.split() if word != "?"]


def plain_overlap_code(text, position, place, others):
    """``others`` has the text and the place of the set's other sentences."""
    stem = stems(text)[position]
    bigram = (stems(text)[position - 1], stem) if position > 0 else None
    with_stem = [where for other, where in others if stem in stems(other)]
    with_bigram = [where for other, where in others if bigram in itertools.pairwise(stems(other))]
    in_goal = 2 if GOAL in with_bigram else int(GOAL in with_stem)
    in_members = 3 if MEMBER in with_bigram else min(with_stem.count(MEMBER), 2)
    return 24 * place + 8 * in_goal + 2 * in_members + int(REST in with_stem)


def plain_scores(scorer, encoder, question, members):
    """Compute the formula in `SetScorer`'s docstring for one set, a word at a time."""
    rest = [text for text in question.pool if text not in members and scorer.sees_rest]
    rows = [(question.goal, GOAL), *((text, MEMBER) for text in members), *((text, REST) for text in rest)]
    vector = {text: encoder([text])[0].vector for text, _ in rows}
    cosines = [float(vector[first] @ vector[second]) for first, second in itertools.combinations(members, 2)]
    cohesion = sum(cosines) / max(len(cosines), 1)
    as_goal = scorer.meaning(vector[question.goal] * math.sqrt(FEATURES)).chunk(3)[2]

    hidden = {GOAL: [], MEMBER: [], REST: []}
    for row, (text, place) in enumerate(rows):
        word_sum = torch.zeros(scorer.word.out_features)
        for position, word in enumerate(encoder([text])[0].word_vectors):
            code = plain_overlap_code(text, position, place, rows[:row] + rows[row + 1 :])
            word_sum = word_sum + F.gelu(scorer.mix(scorer.word(word.float())) + scorer.match.weight[code])
        length = max(len(stems(text)), 1)
        measures = torch.tensor([4 * float(vector[text] @ vector[question.goal]), 4 * cohesion, math.log(length)])
        from_words = scorer.sentence_in(torch.cat([word_sum / 6, word_sum / length, measures]))
        alone, as_premise, _ = scorer.meaning(vector[text] * math.sqrt(FEATURES)).chunk(3)
        role = place + 3 * (place != GOAL and text in question.derived) + 6 * question.subgoal
        hidden[place].append(scorer.sentence(from_words + alone + as_premise * as_goal + scorer.role.weight[role]))

    [goal] = hidden[GOAL]
    in_set, outside = (torch.stack(hidden[place] or [torch.zeros_like(goal)]) for place in (MEMBER, REST))
    pooled = torch.cat([goal, in_set.mean(dim=0), in_set.max(dim=0).values, outside.mean(dim=0)])
    summary = F.gelu(scorer.summary(pooled) + scorer.size.weight[min(len(members), 31)])
    return scorer.score(summary) + scorer.vote(goal + in_set.sum(dim=0))


@pytest.mark.parametrize("sees_rest", [False, True])
def test_scores_and_gradients_are_those_of_a_plain_loop(encoder, sees_rest):
    scorer, subsets = random_scorer(sees_rest), random_subsets(40)
    scores = scorer(encoder, subsets).scores
    expected = torch.stack([plain_scores(scorer, encoder, *subset) for subset in subsets])
    torch.testing.assert_close(scores, expected)
    weights = torch.randn_like(scores)
    ours, theirs = (torch.autograd.grad(each, list(scorer.parameters()), weights) for each in (scores, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_set_larger_than_the_size_embedding_takes_its_last_row(encoder):
    scorer = random_scorer(sees_rest=False)
    pool = tuple(" ".join(pair) for pair in itertools.product(STEM_OF, repeat=2))[:33]
    subset = Question("bab kok", pool), pool
    torch.testing.assert_close(scorer(encoder, [subset]).scores[0], plain_scores(scorer, encoder, *subset))


@pytest.mark.parametrize("sees_rest", [False, True])
def test_a_score_depends_on_neither_the_order_of_the_sentences_nor_the_batch(encoder, sees_rest):
    scorer, subsets = random_scorer(sees_rest), random_subsets(20)
    alone = [
        scorer(encoder, [(question._replace(pool=question.pool[::-1]), members[::-1])]).scores
        for question, members in subsets
    ]
    torch.testing.assert_close(torch.cat(alone), scorer(encoder, subsets).scores)


@pytest.mark.parametrize("sees_rest", [False, True])
def test_the_rest_of_the_pool_counts_only_if_the_scorer_sees_it(encoder, sees_rest):
    members = "bab kok", "kok mim"
    subsets = [(Question("bab mim", (*members, other)), members) for other in ("kok tut", "zez")]
    first, second = random_scorer(sees_rest)(encoder, subsets).scores
    assert torch.allclose(first, second, atol=1e-5) != sees_rest


def test_the_vectors_are_the_hidden_states_of_transformers(encoder, tiny):
    tokens = AutoTokenizer.from_pretrained(tiny / "bert")("bab , kok mim", return_tensors="pt")
    [states] = AutoModel.from_pretrained(tiny / "bert")(**tokens).last_hidden_state
    encoded, _ = encoder(["bab , kok mim.", "a longer sentence , which has the first one padded"])
    torch.testing.assert_close(encoded.vector, states.mean(dim=0) / states.mean(dim=0).norm())
    torch.testing.assert_close(encoded.word_vectors, states[[1, 3, 4]].half())  # without <s>, the comma and </s>


def test_an_untrained_shortlister_scores_by_cosine_and_bm25(encoder):
    pool = "bab kok", "koks mim mim tut", "zez", "?", "tut Babs zez", "kok"
    subsets = [(Question("bab mim", pool), ()), (Question("bab mim", pool), ("bab kok",))]
    scorer = random_scorer(sees_rest=False)
    index = PoolIndex.build(pool, encoder, torch.device("cpu"))
    scores = Shortlister(FEATURES, scorer)(scorer(encoder, subsets), index)

    documents = [set(stems(text)) for text in pool]
    mean_length = sum(map(len, documents)) / len(pool)
    goal, *sentences = encoder(["bab mim", *pool])
    for row, query in enumerate([{"bab", "mim"}, {"bab", "mim", "kok"}]):
        for column, document in enumerate(documents):
            idf = sum(math.log(len(pool) / sum(stem in other for other in documents)) for stem in query & document)
            bm25 = idf / (1 + 1.2 * (0.25 + 0.75 * len(document) / mean_length))
            expected = 10 * float(goal.vector @ sentences[column].vector) + bm25 / 2
            assert scores[row, column].item() == pytest.approx(expected, abs=1e-4)


def test_the_set_loss_is_the_documented_sum_of_cross_entropies():
    singles, pairs = [("a",), ("b",), ("c",), ("d",)], [("a", "b"), ("a", "c"), ("c", "d")]
    rng = Random(0)
    part, whole = ({members: rng.gauss(0, 1) for members in singles + pairs} for _ in range(2))
    levels = [BeamLevel(sets, [part[s] for s in sets], [whole[s] for s in sets]) for sets in (singles, pairs)]
    choice = Choice(Question("h", tuple("abcd")), (("a", "b"),))
    loss = set_loss([choice], [levels], lambda subsets: torch.tensor([[part[s], whole[s]] for _, s in subsets]))

    def cross_entropy(scores, positive, negatives):
        return math.log(sum(math.exp(scores[members]) for members in [positive, *negatives])) - scores[positive]

    among_singles = (cross_entropy(part, ("a",), singles[2:]) + cross_entropy(part, ("b",), singles[2:])) / 2
    among_pairs = cross_entropy(part, ("a", "b"), pairs[1:])
    among_all = cross_entropy(whole, ("a", "b"), singles + pairs[1:])
    assert loss.item() == pytest.approx((among_singles + among_pairs) / 2 + among_all, rel=1e-5)
