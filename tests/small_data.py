"""Small copies of the benchmarks, in their own layouts. Each function fills a folder of data sets and returns it."""

import itertools
import json
import random
import shutil

from PIL import Image

from nsai.io.archives import members

BANK = "entailment_trees_emnlp2021_data_v3"
CORPUS = "supporting_data/worldtree_corpus_sentences_extended.json"


def write_miniimagenet(root):
    """Write random images for 16 training classes and 5 validation classes, five of each."""
    (images := root / "miniimagenet/images").mkdir(parents=True)
    rng = random.Random(0)
    for split, labels in [("train", range(16)), ("val", range(16, 21))]:
        names = [f"n{label:08}{number:08}.jpg" for label in labels for number in range(5)]
        for name in names:
            Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize((84, 84)).save(images / name)
        rows = [f"{name},{name[:9]}\n" for name in names]
        (images.parent / f"{split}.csv").write_text("".join(["filename,label\n", *rows]))
    return root


def write_trec(root, real_data, distinct):
    """Copy TREC with only ``distinct`` training and validation questions, which a frozen encoder reads once each.

    They are repeated, because nsai checks the number of lines.
    """
    folder = shutil.copytree(real_data / "trec_rules", root / "trec_rules", copy_function=shutil.copyfile)
    for path in (folder / "train.txt", folder / "valid.txt"):
        lines = path.read_bytes().strip().split(b"\n")
        path.write_bytes(b"\n".join(itertools.islice(itertools.cycle(lines[:distinct]), len(lines))))
    return root


def write_entailmentbank(root, real_data, rows=None):
    """Copy EntailmentBank with the first ``rows`` of each split, or all.

    The corpus keeps every tenth sentence, and the leaves of the test trees that are left.
    """
    source = next((real_data / "entailmentbank").glob(f"{BANK}*"))
    files = {name.removeprefix(f"{BANK}/"): contents for name, contents in members(source)}
    for name in files:
        if name.endswith(".jsonl"):
            files[name] = b"\n".join(files[name].splitlines()[:rows])

    trees = map(json.loads, files["dataset/task_1/test.jsonl"].splitlines())
    leaves = {leaf for tree in trees for leaf in tree["meta"]["triples"].values()}
    corpus = json.loads(files[CORPUS])
    kept = {*list(corpus)[::10], "ET_addon:0"}  # the reader expects that placeholder
    thinned = {key: text for key, text in corpus.items() if key in kept or text.lower() in leaves}
    files[CORPUS] = json.dumps(thinned).encode()

    for name, contents in files.items():
        path = root / "entailmentbank" / BANK / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return root
