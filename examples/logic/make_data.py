"""Order slips: a handwritten quantity and unit price, whether the customer is a member, and the total that was paid.

Three in ten members use a coupon, which no slip records. The handwriting is scikit-learn's digits, by E. Alpaydin and
C. Kaynak. No digit gets a label.
"""

import csv
import random
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_digits

FOLDER = Path(__file__).parent / "data"

digits, rng = load_digits(), random.Random(0)
usable = [scan for scan, digit in enumerate(digits.target) if digit > 0]
rng.shuffle(usable)
(FOLDER / "scans").mkdir(parents=True, exist_ok=True)
for scan in usable:
    Image.fromarray((digits.images[scan] * 15).astype("uint8")).save(FOLDER / f"scans/{scan}.png")

for name, scans, slips in [
    ("train", usable[:1150], 1500),
    ("val", usable[1150:1300], 100),
    ("test", usable[1300:], 301),
]:
    with (FOLDER / f"{name}.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "input_quantity", "input_price", "member", "result"])
        for slip in range(slips):
            quantity, price = rng.sample(scans, 2)
            member = rng.random() < 0.4
            total = digits.target[quantity] * digits.target[price] - (member and rng.random() < 0.3)
            scanned = f"scans/{quantity}.png", f"scans/{price}.png"
            table.writerow([f"slip-{slip}", *scanned, "yes" if member else "no", total])
