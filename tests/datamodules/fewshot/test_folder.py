from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from nsai.datamodules import Augmentation, ImageFolders
from nsai.errors import UserError
from tests.fewshot.samples import digit_folders


def folders(counts, **options):
    return ImageFolders(support=digit_folders("support", counts), size=8, channels=1, **options)


def test_any_format_size_mode_and_rotation_is_read_and_stray_files_are_not(tmp_path):
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[:20] = 255
    picture, exif = Image.fromarray(pixels), Image.Exif()
    exif[0x0112] = 6
    for name in ("cats/deeper", "dogs é/.thumbnails", "__MACOSX", "empty"):
        (tmp_path / name).mkdir(parents=True)
    picture.rotate(90, expand=True).save("cats/turned.JPG", exif=exif)
    picture.convert("P").resize((300, 90)).save("cats/deeper/palette.gif")
    picture.convert("CMYK").save("dogs é/print.tiff")
    picture.convert("LA").save("dogs é/grey.png")
    picture.save("dogs é/web.webp")
    for stray in ("cats/notes.txt", "cats/._turned.JPG", "dogs é/.thumbnails/a.png", "__MACOSX/a.png", "logo.png"):
        (tmp_path / stray).write_text("not an image")

    images = ImageFolders(support=tmp_path, size=16).images("train")
    assert images.classes == ["cats", "dogs é"]
    assert images.labels.tolist() == [0, 0, 1, 1, 1]
    assert images.images[:, :, :6].min() > 230
    assert images.images[:, :, 10:].max() < 25


def test_an_unreadable_image_is_named():
    data = folders({0: 3, 1: 3})
    (data.support / "one" / "1.png").write_bytes(b"\x89PNG")
    with pytest.raises(UserError, match=r"one/1\.png cannot be read"):
        data.images("train")


def test_images_are_decoded_once_until_one_changes(monkeypatch):
    before = folders({0: 3, 1: 3}).images("train").images.clone()
    with monkeypatch.context() as patch:
        patch.setattr(ImageFolders, "read", None)
        assert torch.equal(ImageFolders(support="support", size=8, channels=1).images("train").images, before)
    Image.new("L", (9, 9), 7).save("support/one/0.png")
    assert (ImageFolders(support="support", size=8, channels=1).images("train").images[0] == 7).all()


def test_a_folder_too_large_for_memory_is_gathered_on_disk(monkeypatch):
    in_memory = folders({0: 3, 1: 3}).images("train").images
    monkeypatch.setattr("nsai.io.image_files._MOST_IN_MEMORY", 0)
    monkeypatch.setattr(torch.Tensor, "new_empty", None)
    copy = ImageFolders(support=digit_folders("copy", {0: 3, 1: 3}), size=8, channels=1)
    assert torch.equal(copy.images("train").images, in_memory)


def test_held_out_images_are_never_trained_on_and_every_class_keeps_its_support():
    data = folders({0: 1, 1: 2, 2: 3, 3: 20})
    images, trials = data.images("train"), data.trials("val")[""]
    names = [images.classes[label] for label in trials.query_labels[0]]
    assert sorted(names) == ["three"] * 4 + ["two"]
    assert len(trials.support_labels.unique()) == 4
    trained = set(data.training_sampler().draw(300, [0]).flatten().tolist())
    assert trained == set(trials.support.flatten().tolist()) - {images.names.index("zero/0.png")}


def test_a_test_folder_may_lack_classes_but_not_add_any():
    data = folders({0: 2, 1: 2, 2: 2}, test=digit_folders("test", {2: 3}, skip=9))
    assert [data.images("test").classes[label] for label in data.trials("test")[""].query_labels[0]] == ["two"] * 3
    (data.test / "two").rename(data.test / "twoo")
    with pytest.raises(UserError, match=r"class 'twoo'.*Did you mean 'two'"):
        folders({}, test=data.test).trials("test")


@pytest.mark.parametrize("split", ["val", "test"])
def test_support_images_are_not_scored_even_through_a_link(split):
    others = digit_folders("others", {1: 2}, skip=9)
    data = folders({0: 3, 1: 3}, **{split: others})
    (others / "zero").symlink_to(data.support.resolve() / "zero")
    with pytest.raises(UserError, match=f"shares 3 of its images with the support.*--data.{split}"):
        data.trials(split)


@pytest.mark.parametrize("setting", ["support", "val", "test"])
def test_a_missing_folder_is_refused_with_its_flag(setting):
    given = {"support": digit_folders("support", {0: 3, 1: 3}), setting: Path("moved")}
    with pytest.raises(UserError, match=f"moved is not a folder. Set --data.{setting} "):
        ImageFolders(**given, size=8).trials("test" if setting == "test" else "val")


def test_a_folder_of_splits_is_refused_and_classes_with_subfolders_are_not():
    for folder in ("data/train", "data/Test", "vehicles/train", "vehicles/bus"):
        digit_folders(folder, {0: 1, 1: 1})
    with pytest.raises(UserError, match=r"one level too high: its folders Test, train .*--data.support"):
        ImageFolders(support="data", size=8).images("train")
    assert ImageFolders(support="vehicles", size=8).images("train").classes == ["bus", "train"]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({}, {}, "support is not a folder"),
        ({0: 0}, {}, "no class folders with images"),
        ({0: 5}, {}, "only the class 'zero'"),
        ({0: 2, 1: 2}, {}, "none can be held out"),
        ({0: 5, 1: 1}, {}, "two classes with two images"),
        ({0: 9, 1: 5}, {"episode": (2, 2, 3)}, "class 'one' has 4"),
    ],
)
def test_too_little_to_train_on_is_refused(counts, options, message):
    with pytest.raises(UserError, match=message):
        folders(counts, **options).train_dataloader()


def test_ranks_share_out_the_episodes_of_one_device_and_epochs_differ():
    data = folders({0: 9, 1: 9, 2: 9}, episodes=5)

    def episodes(rank, ranks, epoch=0):
        strategy = SimpleNamespace(root_device="cpu")
        data.trainer = SimpleNamespace(
            overfit_batches=0, global_rank=rank, world_size=ranks, current_epoch=epoch, strategy=strategy
        )
        data.trainer.lightning_module = None
        return torch.stack([episode.images for episode in data.train_dataloader()])

    alone, first, second = episodes(0, 1), episodes(0, 2), episodes(1, 2)
    assert len(first) == len(second) == 3
    assert torch.equal(first, alone[0::2])
    assert torch.equal(second[:2], alone[1::2])
    assert len(torch.cat([first, second, episodes(0, 1, epoch=1)]).unique(dim=0)) == 11


def test_slides_and_flips_move_whole_pixels():
    image = torch.rand(1, 3, 7, 9)
    padded = torch.nn.functional.pad(image, [1] * 4, mode="replicate")[0]
    crops = [padded[:, top : top + 7, left : left + 9] for top in range(3) for left in range(3)]
    expected = torch.stack([*crops, *(crop.flip(-1) for crop in crops)])
    moved = Augmentation(slide=1, flip=0.5)(image.expand(400, -1, -1, -1))
    assert torch.equal(moved.unique(dim=0), expected.unique(dim=0))


def test_jitter_scales_a_flat_grey_by_its_share_at_most():
    levels = Augmentation(jitter=0.2)(torch.full((2000, 3, 2, 2), 0.5))
    assert (levels.min().item(), levels.max().item()) == pytest.approx((0.4, 0.6), abs=0.002)


def test_copies_of_the_support_are_not_scored():
    support, test = digit_folders("support", {0: 4, 1: 4}), digit_folders("test", {0: 3, 1: 3}, skip=3)
    data = ImageFolders(support=support, test=test, size=8)
    scored = [Path(data.images("test").names[image]).name for image in data.trials("test")[""].query[0]]
    assert scored == ["1.png", "2.png"] * 2
    with pytest.raises(UserError, match="is a copy of a support image"):
        ImageFolders(support=support, test=digit_folders("same", {0: 2}), size=8).trials("test")
