"""A tiny world of kinds and their properties, and tiny untrained models that know its words."""

import json
import random
import re
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    PreTrainedTokenizerFast,
    T5Config,
    T5ForConditionalGeneration,
)

from nsai.proofs import Facts, Problem, Step

ROLES = "verifier", "navigator", "retriever"
NOUNS = [f"{first}{second}" for first in ("ba", "ko", "mi", "tu", "ze") for second in ("b", "k", "m", "t", "z", "p")]
WORDS = [*NOUNS, "is", "a", "has", "every", "."]


def problem(rng, name=0, distractors=3):
    thing, kind, genus, part, *others = rng.sample(NOUNS, 4 + 2 * distractors)
    leaves = f"{thing} is a {kind}", f"every {kind} is a {genus}", f"every {genus} has a {part}"
    goal, middle = f"{thing} has a {part}", f"{thing} is a {genus}"
    spare = [f"every {one} has a {other}" for one, other in zip(others[::2], others[1::2], strict=True)]
    texts = rng.sample([*leaves, *spare], 3 + distractors)
    return Problem(name, goal, Facts.numbered(texts), (Step(leaves[:2], middle), Step((middle, leaves[2]), goal)))


def problems(count, seed=0, distractors=3):
    rng = random.Random(seed)
    return [problem(rng, f"q{number}", distractors) for number in range(count)]


def write_trees(path, count, seed=0):
    with Path(path).open("w") as file:
        for one in problems(count, seed):
            steps = [{"premises": step.premises, "conclusion": step.conclusion} for step in one.steps]
            record = {"id": one.id, "hypothesis": one.hypothesis, "sentences": one.facts.texts, "steps": steps}
            print(json.dumps(record), file=file)


def _save_tokenizer(folder, specials, known, single, pair):
    vocabulary = {word: number for number, word in enumerate([*specials, *known])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, [("</s>", 1), ("<s>", 3)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=64).save_pretrained(folder)
    return len(vocabulary)


def write_models(folder, text="", t5_layers=2):
    """Leaves ``t5`` and ``bert`` in the folder. They know the words of ``text`` too."""
    known = list(dict.fromkeys([*WORDS, *re.findall("[a-z]+", text)]))
    torch.manual_seed(0)
    specials = ["<pad>", "</s>", "<unk>", "<s>"]
    words = _save_tokenizer(folder / "bert", specials, known, "<s> $A </s>", "<s> $A </s> $B:1 </s>:1")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = BertConfig(vocab_size=words, num_labels=1, initializer_range=0.5, **sizes)
    BertForSequenceClassification(config).save_pretrained(folder / "bert")
    words = _save_tokenizer(
        folder / "t5", specials + [f"<extra_id_{n}>" for n in range(100)], known, "$A </s>", "$A $B"
    )
    sizes = {"d_model": 48, "d_kv": 12, "d_ff": 64, "num_layers": t5_layers, "num_heads": 4}
    T5ForConditionalGeneration(T5Config(vocab_size=words, decoder_start_token_id=0, **sizes)).save_pretrained(
        folder / "t5"
    )


def tiny_flags(config, tiny):
    """Return the flags that make a config use the models that `write_models` left in the folder ``tiny``."""
    if "retriever" in config:
        return [f"--model.encoder={tiny}/bert"]
    if config.removesuffix("_small").endswith(("verifier", "navigator")):
        return [f"--model.name={tiny}/bert"]
    pointing = [f"--model.entailer.encoder={tiny}/bert"] * config.endswith(("small", "custom"))
    return [f"--model.entailer.name={tiny}/t5", *pointing, "--model.lr=0.005"]
