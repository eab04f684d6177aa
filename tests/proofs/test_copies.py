"""A loaded model survives ``copy.deepcopy``, as in weight averaging, and ``pickle``, as in a spawned process."""

import copy
import dataclasses
import pickle
from random import Random

import pytest
import torch

from nsai.proofs import Facts
from nsai.proofs.entailer import PointingEntailer, TextEntailer
from nsai.proofs.examples import EntailerExamples, RetrieverExamples
from nsai.proofs.models.chooser import Chooser
from nsai.proofs.models.set_scorer import Question
from nsai.proofs.models.writer import Mark
from tests.proofs.samples import problems


def unpickled(model):
    return pickle.loads(pickle.dumps(model))


with_each_copier = pytest.mark.parametrize("copier", [copy.deepcopy, unpickled])


def with_one_corpus(trees):
    corpus = Facts.numbered(text for tree in trees for text in tree.facts.texts)
    return [dataclasses.replace(tree, facts=corpus) for tree in trees]


def model_and_examples(kind, tiny):
    t5, bert = str(tiny / "t5"), str(tiny / "bert")
    if kind == "chooser":
        model = Chooser(bert)
        examples = RetrieverExamples().draw(with_one_corpus(problems(14)), Random(0))
    else:
        model = TextEntailer(t5) if kind == "text" else PointingEntailer(t5, encoder=bert)
        examples = EntailerExamples(subgoals=False).draw(problems(2), Random(0))
    model.loaded()
    return model.eval(), list(examples)


def loss_of(model, examples):
    loss = model.loss(examples)
    return sum(loss.values()) if isinstance(loss, dict) else loss


@with_each_copier
@pytest.mark.parametrize("kind", ["text", "pointing", "chooser"])
def test_a_copy_computes_the_same_from_weights_of_its_own(tiny, kind, copier):
    original, examples = model_and_examples(kind, tiny)
    seen, unseen = examples[:1], examples[2:3]
    loss_of(original, seen)  # fills the caches
    duplicate = copier(original)
    expected = loss_of(original, seen + unseen)

    # The copy has not encoded the unseen sentences, so any use of the original's weights would now give NaN.
    with torch.no_grad():
        for parameter in original.parameters():
            parameter.fill_(torch.nan)
    loss = loss_of(duplicate, seen + unseen)
    torch.testing.assert_close(loss, expected)
    loss.backward()
    assert all(parameter.grad is not None for parameter in duplicate.parameters() if parameter.requires_grad)
    assert all(parameter.grad is None for parameter in original.parameters())


@with_each_copier
def test_a_copied_encoder_encodes_with_its_own_weights(tiny, copier):
    original, _ = model_and_examples("chooser", tiny)
    duplicate = copier(original)
    for parameter in duplicate.encoder.parameters():
        parameter.zero_()
    assert not duplicate.encoder(["bab is a kok"])[0].vector.any()
    assert original.encoder(["bab is a kok"])[0].vector.any()


@with_each_copier
def test_loading_a_state_dict_into_a_copy_leaves_the_original_alone(tiny, copier):
    """The output layer is saved apart from the embeddings, as flan-T5's is, so a hook has to untie the copy's."""
    original, _ = model_and_examples("text", tiny)
    duplicate = copier(original)
    state = original.state_dict()
    state["writer.model.lm_head.weight"] = torch.zeros_like(state["writer.model.lm_head.weight"])
    duplicate.load_state_dict(state)
    assert not duplicate.writer.model.lm_head.weight.any()
    assert duplicate.writer.model.shared.weight.any()
    assert original.writer.model.lm_head.weight is original.writer.model.shared.weight


def test_an_unpickled_chooser_takes_no_other_corpus_for_the_one_that_it_had_indexed(tiny):
    original, _ = model_and_examples("chooser", tiny)
    old, new = (with_one_corpus(problems(14, seed))[0] for seed in (0, 1))
    original.choose([Question(old.hypothesis, old.facts.texts)])
    duplicate = unpickled(original)
    # Python may give a new pool the id that the old one had.
    duplicate._indexes = {id(new.facts.texts): duplicate._indexes[id(old.facts.texts)]}
    [chosen] = duplicate.choose([Question(new.hypothesis, new.facts.texts)])
    assert set(chosen.ranking) <= set(new.facts.texts)


@with_each_copier
def test_a_copy_reads_a_special_token_in_a_sentence_as_plain_text(tiny, copier):
    original, _ = model_and_examples("text", tiny)
    prompts = [(Mark.GOAL, "bab </s> is a <extra_id_1> kok")]
    expected = original.writer.token_ids(prompts)
    assert copier(original).writer.token_ids(prompts) == expected
