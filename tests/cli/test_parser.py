import pytest

from nsai.cli.parser import Parser


@pytest.mark.parametrize(("text", "kind"), [("1", int), ("1.0", float)])
def test_one_batch_is_not_taken_for_all_batches(text, kind):
    parser = Parser()
    parser.add_argument("--limit", type=float | int | None)  # as Lightning's reads after some imports
    assert type(parser.parse_args([f"--limit={text}"]).limit) is kind
    assert type(parser.parse_string(f"limit: {text}").limit) is kind
