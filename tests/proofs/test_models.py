import dataclasses
import functools
import shutil
from random import Random

import pytest
import torch
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    MT5Config,
    MT5ForConditionalGeneration,
)

from nsai.errors import UserError
from nsai.networks import PairScorer
from nsai.networks.pretrained_text import by_length
from nsai.proofs import Facts, SearchSettings
from nsai.proofs.entailer import Draft, Malformed, PointingEntailer, TextEntailer
from nsai.proofs.examples import EntailerExamples, RetrieverExamples
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.models.decoding import beam_search
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.words import WordEncoder
from nsai.proofs.models.writer import Mark, Writer
from nsai.proofs.scoring.judges import NamedJudge
from nsai.proofs.search.proof_search import ProofSearch
from nsai.proofs.trees import leaves_of
from tests.proofs.samples import NOUNS, problems

PAIRS = [("bab is a kok", "every kok has a mim ."), ("tut", "zez is a bab"), ("every bab is a tut has a zez", "kok")]


def trained(network, loss, batches, lr=3e-3):
    network.loaded()
    optimizer = torch.optim.Adam([parameter for parameter in network.parameters() if parameter.requires_grad], lr)
    for batch in batches:
        optimizer.zero_grad()
        loss(batch).backward()
        optimizer.step()
    return network.eval()


@functools.cache
def flan_t5():
    """The tests share one writer, so none may change it."""
    return Writer("google/flan-t5-small", 0)


def published_scores(name, pairs):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSequenceClassification.from_pretrained(name)
    inputs = [tokenizer(*pair, return_tensors="pt", return_token_type_ids=True) for pair in pairs]
    return torch.cat([model(**one).logits[:, 0] for one in inputs])


def test_pair_scores_are_those_of_transformers(tiny):
    torch.testing.assert_close(PairScorer(str(tiny / "bert")).eval()(PAIRS), published_scores(tiny / "bert", PAIRS))


def test_a_cross_encoder_judges_at_bleurts_threshold(real_data):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    pairs = [("The Sun is a {star}", "the sun is a kind of star"), ("the sun is a star", "plants need water")]
    expected = published_scores(name, [("the sun is a star ", pairs[0][1]), pairs[1]])
    judge = NamedJudge(name)
    assert judge(pairs) == (expected >= 0.28).tolist() == [True, False]


def test_a_model_that_cannot_judge_is_refused(tiny):
    with pytest.raises(UserError, match="does not bring"):
        NamedJudge(str(tiny / "t5"))


def test_a_text_that_is_too_long_for_a_scorer_is_mentioned(tiny, caplog):
    PairScorer(str(tiny / "bert"))([("bab " * 100, "kok")])
    assert "only the first 64 tokens" in caplog.text


def test_flan_t5_reads_a_long_text_whole_and_finds_no_marks_in_it(real_data):
    writer, text = flan_t5(), "a; b: sent3 -> <extra_id_1> </s> " * 100
    [ids] = writer.token_ids([(Mark.GOAL, text, 1, "the sun is a star")])
    assert len(ids) > 1000
    assert [n for n in ids if n >= 32000 or n == 1] == [32000, 32098, 1]


@pytest.mark.parametrize("name", ["google/flan-t5-small", "tiny"])
def test_a_writer_is_the_same_after_its_state_dict_rebuilds_it(real_data, tiny, name):
    writer, rebuilt = Writer(str(tiny / "t5"), 0) if name == "tiny" else flan_t5(), Writer("gone", 0)
    rebuilt.load_state_dict(writer.state_dict())
    example = [(Mark.GOAL, "the sun is a star")], [("a star",)]
    assert rebuilt.loss(*example) == writer.loss(*example)
    assert len(list(rebuilt.parameters())) == len(list(writer.parameters()))


@pytest.fixture(scope="module")
def trained_writer(tiny):
    """A tiny writer, with the prompts and the answers that it has memorized."""
    prompts = [(Mark.GOAL, " ".join(NOUNS[: n + 1])) for n in range(4)]
    answers = [(Mark.CONCLUSION, " ".join(NOUNS[n : 2 * n + 1])) for n in range(4)]
    writer = Writer(str(tiny / "t5"), 0)
    return trained(writer, lambda _: writer.loss(prompts, answers), range(40), lr=1e-2), prompts, answers


@pytest.mark.parametrize("beams", [1, 3])
def test_p_is_the_geometric_mean_of_the_tokens_probabilities(trained_writer, beams):
    writer, prompts, answers = trained_writer
    cache = {}
    with torch.no_grad():
        writer.write(prompts, beams, cache)
    for prompt, answer in zip(prompts, answers, strict=True):
        [source], [target] = writer.token_ids([prompt]), writer.token_ids([answer])
        loss = writer.model(torch.tensor([source]), labels=torch.tensor([target])).loss
        assert len(cache[prompt]) == beams
        assert cache[prompt][0] == (answer, pytest.approx((-loss).exp().item(), abs=1e-4))


def test_one_beam_gives_what_generate_gives(real_data):
    writer = flan_t5()
    questions = ["Translate to German: The house is red.", "Is ice cold?", "Name the planets of the solar system."]
    inputs = writer.inputs(writer.token_ids([(question,) for question in questions]))
    expected = [
        [token for token in row[1:] if token] for row in writer.model.generate(**inputs, max_new_tokens=12).tolist()
    ]
    assert [answer for [(answer, _)] in beam_search(writer.model, inputs, 1, 12)] == expected
    assert len(set(map(len, expected))) > 1


def test_every_beam_has_the_probability_that_the_whole_model_gives_it(real_data):
    """The prompts fill several of the encoder's passes, and their beams end at different steps."""
    writer = flan_t5()
    questions = ["Is ice cold?", "Translate to German: The house is red.", "Name the planets.", "Is fire wet?"]
    prompts = zip([0, 2, 65, 0, 5, 1, 0, 3], questions * 2, strict=True)
    sources = writer.token_ids([("Think. " * repeats + question,) for repeats, question in prompts])
    assert len(list(by_length(list(map(len, sources))))) > 1
    with torch.no_grad():
        found = beam_search(writer.model, writer.inputs(sources), 3, 10)
        for source, answers in zip(sources, found, strict=True):
            assert len({tuple(tokens) for tokens, _ in answers}) == 3
            encoded = writer.model.encoder(torch.tensor([source]))
            for tokens, p in answers:
                loss = writer.model(encoder_outputs=encoded, labels=torch.tensor([tokens])).loss
                assert p == pytest.approx((-loss).exp().item(), rel=1e-3)
    assert len({max(len(tokens) for tokens, _ in answers) for answers in found}) > 1


def test_flan_t5_computes_what_it_does_as_published(real_data):
    name, ids = "google/flan-t5-small", torch.tensor([[37, 1997, 19, 3, 9, 2213, 1]])
    published = AutoModelForSeq2SeqLM.from_pretrained(name)
    torch.testing.assert_close(*(m(ids, labels=ids).loss for m in (flan_t5().loaded(), published)))


def test_another_kind_of_model_is_refused_as_a_writer(tiny):
    shutil.copytree(tiny / "t5", "other")
    config = MT5Config(vocab_size=200, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    MT5ForConditionalGeneration(config).save_pretrained("other")
    with pytest.raises(UserError, match="of the kind mt5"):
        Writer("other", 0).loaded()


def test_what_the_text_entailer_writes_is_checked(tiny):
    entailer, question = TextEntailer(str(tiny / "t5")), Question("h", ("a", "b"))
    answers = [
        (1, 0, Mark.CONCLUSION, "x"),
        (0, 1, Mark.DONE),
        (0, 2, Mark.DONE),
        (0, 1, "x"),
        (0, 1, Mark.CONCLUSION, "x", Mark.TRUNCATED),
    ]
    cache = {(Mark.GOAL, "h", 0, "a", 1, "b"): [(answer, 0.5) for answer in answers]}
    assert entailer.propose([Draft(question)], 5, 1, cache) == [
        [
            ((("a", "b"), "x"), 0.5),
            ((("a", "b"), "h"), 0.5),
            *map(Malformed, ["unknown_premise", "bad_syntax", "bad_syntax"]),
        ]
    ]


@pytest.mark.parametrize("kind", ["text", "pointing"])
def test_an_entailer_learns_the_trees_that_it_is_shown(tiny, kind):
    t5, trees = str(tiny / "t5"), problems(3, distractors=0)
    entailer = TextEntailer(t5) if kind == "text" else PointingEntailer(t5, encoder=str(tiny / "bert"))
    examples = list(EntailerExamples(subgoals=False).draw(trees, Random(0)))
    trained(entailer, lambda _: sum(entailer.loss(examples).values()), range(40), lr=6e-3)
    shown = [Facts.numbered(example.choice.question.pool) for example in examples[::2]]
    asked = [dataclasses.replace(tree, facts=facts) for tree, facts in zip(trees, shown, strict=True)]
    for proof in ProofSearch(entailer, settings=SearchSettings(use_all=True))(asked):
        assert [(set(step.premises), step.conclusion) for step in proof.steps] == [
            (set(premises), conclusion) for premises, conclusion in proof.problem.steps
        ]


def with_one_corpus(trees):
    corpus = Facts.numbered(text for tree in trees for text in tree.facts.texts)
    return [dataclasses.replace(tree, facts=corpus) for tree in trees]


@pytest.fixture(scope="module")
def retriever(tiny):
    torch.manual_seed(0)
    chooser, examples = Chooser(str(tiny / "bert")), RetrieverExamples(subgoals=False)
    batches = (list(examples.draw(with_one_corpus(problems(14, seed)), Random(0)))[:2] for seed in range(30))
    return trained(chooser, chooser.loss, batches)


def test_the_retriever_follows_a_chain_through_a_corpus_that_it_has_not_seen(retriever):
    trees = with_one_corpus(problems(14, seed=99))
    assert len(trees[0].facts.texts) > 64
    answers = retriever.choose([Question(tree.hypothesis, tree.facts.texts) for tree in trees])
    # The middle leaf shares no noun with the hypothesis.
    found = [set(chosen.sets[0][0]) == set(leaves_of(tree.steps)) for tree, chosen in zip(trees, answers, strict=True)]
    assert sum(found) >= 4  # of 14; chance would find one in 95,000


def test_an_answer_depends_on_neither_the_pools_order_nor_the_other_questions(retriever):
    questions = [Question(tree.hypothesis, tree.facts.texts) for tree in problems(4)]
    together = retriever.choose(questions)[2].sets[:5]
    [alone] = retriever.choose([questions[2]._replace(pool=questions[2].pool[::-1])])
    assert dict(alone.sets[:5]) == pytest.approx(dict(together), abs=1e-4)


def test_given_members_stay_and_sentences_without_words_do_no_harm(retriever):
    pool = ("???", "bab is a kok", "…", "every kok has a mim")
    [chosen] = retriever.choose([Question("!", pool)], [("…",)])
    assert all("…" in members for members, _ in chosen.sets)
    assert sum(p for _, p in chosen.sets) == pytest.approx(1)


def test_remote_look_alikes_do_not_start_a_set(retriever):
    tree = with_one_corpus(problems(14, seed=99))[0]
    goal, *facts = (sentence.vector for sentence in retriever.encoder([tree.hypothesis, *tree.facts.texts]))
    nearest = {tree.facts.texts[n] for n in (torch.stack(facts) @ goal).topk(10).indices}
    [chosen] = retriever.choose([Question(tree.hypothesis, tree.facts.texts)])
    assert len(chosen.sets) > 50
    assert all(nearest.intersection(members) for members, _ in chosen.sets)


def test_a_corpus_is_encoded_again_only_for_other_sentences_or_weights(tiny):
    corpus = [f"{a} is a {b} {c}" for a in NOUNS for b in NOUNS for c in NOUNS[:3]]
    encoder, passes = WordEncoder(str(tiny / "bert")), []
    encoder.loaded().register_forward_hook(lambda *_: passes.append(1))

    def encodes(texts):
        passes.clear()
        vectors, encoded = encoder.sentence_vectors(texts), bool(passes)
        torch.testing.assert_close(vectors[-1], encoder._encode(texts[-1:])[0].vector)
        return encoded

    assert [encodes(corpus), encodes(corpus), encodes(corpus[:-1])] == [True, False, True]
    encoder.model.encoder.layer[0].output.dense.weight.mul_(2)
    assert encodes(corpus[:-1])
