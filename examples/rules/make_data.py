"""Chemical analyses of wines from three cultivars. One training row in five has a label.

The table is scikit-learn's wine data, by M. Forina and others.
"""

from pathlib import Path

from sklearn.datasets import load_wine

FOLDER = Path(__file__).parent / "data"

wines = load_wine(as_frame=True).frame.sample(frac=1, random_state=0)
wines["cultivar"] = wines.pop("target").map({0: "barolo", 1: "grignolino", 2: "barbera"})
train, test = wines[:120].copy(), wines[120:]
train.loc[train.index[24:], "cultivar"] = None

FOLDER.mkdir(exist_ok=True)
train.to_csv(FOLDER / "train.csv", index_label="id")
test.to_csv(FOLDER / "test.csv", index_label="id")
