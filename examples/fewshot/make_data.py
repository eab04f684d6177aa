"""A folder of ten images for each class, and others to test on.

The handwriting is scikit-learn's digits, by E. Alpaydin and C. Kaynak.
"""

from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent / "data"
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]

digits = load_digits()
for digit, name in enumerate(NAMES):
    scans = digits.images[digits.target == digit]
    for part, chosen in [("support", scans[::18]), ("test", scans[5::9])]:
        (FOLDER / part / name).mkdir(parents=True, exist_ok=True)
        for number, pixels in enumerate(chosen):
            Image.fromarray((pixels * 15).astype("uint8")).save(FOLDER / part / name / f"{number}.png")
