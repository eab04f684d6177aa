import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from nsai.networks import PretrainedTextEncoder
from nsai.networks.memo import Memo

SEEN = ["a cat", "a dog has a cat"]
UNSEEN = ["dog has cat", "a [SEP] dog"]  # the second spells a special token


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[SEP]", "a", "cat", "dog", "has"]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(words[:3])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", model_max_length=16).save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)
    return str(folder)


@pytest.fixture(params=["deepcopy", "pickle"])
def duplicate(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda value: pickle.loads(pickle.dumps(value))


def used_encoder(published, frozen=True):
    encoder = PretrainedTextEncoder(published, frozen, pooling={"mean": -1, "opening": 0}).eval()
    with torch.inference_mode():
        encoder(SEEN)
    return encoder


@pytest.mark.parametrize("frozen", [True, False])
def test_a_copy_encodes_as_the_original_does(published, duplicate, frozen):
    original = used_encoder(published, frozen)
    random_state = torch.get_rng_state()
    clone = duplicate(original)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.equal(clone(SEEN + UNSEEN), original(SEEN + UNSEEN))
    assert list(clone.state_dict()) == list(original.state_dict())


def test_a_copy_keeps_the_cache_and_shares_nothing(published, duplicate):
    original, untouched = used_encoder(published), used_encoder(published)
    clone = duplicate(original)
    for parameter in clone.parameters():
        parameter.zero_()
    assert torch.equal(clone(SEEN), untouched(SEEN))  # from its cache
    assert not clone(UNSEEN).any()  # from its own weights
    assert torch.equal(original(UNSEEN), untouched(UNSEEN))


def test_a_copy_trains_with_the_optimizer_that_was_copied_with_it(published, duplicate):
    original = used_encoder(published, frozen=False).train()
    original.model.embeddings.requires_grad_(False)
    clone, optimizer = duplicate((original, torch.optim.SGD(original.parameters(), lr=1)))
    assert clone.model.training
    clone(SEEN)[:, 0].sum().backward()
    optimizer.step()
    assert torch.equal(clone.model.embeddings.word_embeddings.weight, original.model.embeddings.word_embeddings.weight)
    assert not torch.equal(*(each.model.encoder.layer[0].output.dense.weight for each in (clone, original)))


def test_an_encoder_is_copied_before_its_first_use_without_being_loaded(published, duplicate):
    clone = duplicate(PretrainedTextEncoder(published))
    assert not clone.is_loaded
    assert torch.equal(clone(SEEN), PretrainedTextEncoder(published)(SEEN))


def test_a_pickle_works_in_a_process_that_has_built_no_model(published):
    original = used_encoder(published)
    Path("encoder.pkl").write_bytes(pickle.dumps(original))
    script = f"import pickle, torch; torch.save(pickle.load(open('encoder.pkl', 'rb'))({UNSEEN}), 'vectors.pt')"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
    torch.testing.assert_close(torch.load("vectors.pt"), original(UNSEEN))


def test_a_pickle_holds_each_cached_vector_once(published):
    encoder = used_encoder(published)
    before = len(pickle.dumps(encoder))
    vectors = encoder([f"cat {number}" for number in range(200)])
    assert len(pickle.dumps(encoder)) - before < 3 * vectors.nbytes


def test_a_full_memo_forgets_all_but_the_pinned_texts():
    computed = []

    def lengths(texts):
        computed.append(texts)
        return map(len, texts)

    memo = Memo(lengths, most=1)
    memo.keep(["pinned"])
    assert memo(["a", "bb", "a", "pinned"]) == [1, 2, 1, 6]
    assert memo(["pinned", "a"]) == [6, 1]
    assert computed == [["pinned"], ["a", "bb"], ["a"]]
