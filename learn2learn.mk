# learn2learn needs torchvision and a build of its own, so it gets an environment of its own.
L2L_VENV ?= $(VENV)-learn2learn
L2L_PIP := $(L2L_VENV)/bin/pip install --quiet --no-compile

.PHONY: test-learn2learn

test-learn2learn: $(L2L_VENV)/installed
	$(L2L_VENV)/bin/python -c "import learn2learn"
	$(L2L_VENV)/bin/pytest tests/lit_models/test_maml.py tests/datamodules/fewshot/test_tasksets.py

# Its published C sources predate Python 3.11; `build_ext` makes them anew with Cython.
$(L2L_VENV)/installed: setup.cfg constraints.txt learn2learn.mk
	$(PYTHON) -m venv $(L2L_VENV)
	grep -v '^torch==' constraints.txt > $(L2L_VENV)/constraints.txt
	$(L2L_PIP) "pip>=26"
	$(L2L_PIP) --constraint $(L2L_VENV)/constraints.txt torch==2.14.1 torchvision==0.29.1 \
		cython setuptools wheel gym scipy pytest hypothesis --editable .
	$(L2L_PIP) --no-deps --no-build-isolation -C--global-option=build_ext learn2learn==0.2.0
	touch $@
