import configparser
import subprocess
import sys
from pathlib import Path

from nsai.cli.configs import shipped
from tests.projects import write_sums_project

ROOT = Path(__file__).parents[2]


def test_the_list_names_and_describes_each_config(nsai):
    listed = dict(line.split(maxsplit=1) for line in nsai("configs").out.splitlines())
    abduction = {f"abduction/{name}" for name in ("digits_sum", "formula", "mnist_add", "hwf", "checksum", "custom")}
    assert abduction <= listed.keys() == shipped().keys()
    assert all(description.endswith(".") for description in listed.values())


def test_light_commands_import_no_torch():
    script = (
        "import sys, nsai.cli; nsai.cli.main(['configs']); nsai.cli.main(['--help']); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_every_package_is_in_the_wheel():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in (ROOT / "nsai").rglob("__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"nsai.configs"}


def test_the_abduction_template_runs_as_it_says(nsai):
    write_sums_project(Path())
    template = nsai("configs", "abduction/custom").out
    Path("config.yaml").write_text(template)
    code = template.split("beside the config:")[1].split("# List the")[0]
    Path("knowledge.py").write_text("\n".join(line[4:] for line in code.splitlines()))
    for config in ("config.yaml", "abduction/custom"):
        assert "Validation accuracy" in nsai("fit", "--config", config, "--trainer.max_epochs=1").out
