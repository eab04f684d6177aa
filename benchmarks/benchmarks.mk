# All of these need NSAI_DATA. They replace their rows in benchmarks/results, and then the tables in docs.
RUN := $(BIN)/python -m benchmarks

.PHONY: peers bench bench-features accuracy tables

# The peers name torchvision and pyswip, which the benchmarks do not use.
peers: $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps ablkit==1.0.0 zoopt termcolor ltntorch==1.0.2 klaycircuits==0.1.2

# DeepLog needs Python 3.12 and an older KLay, so it gets an environment of its own.
DEEPLOG_PYTHON ?= python3.12
DEEPLOG_VENV ?= $(VENV)-deeplog

$(DEEPLOG_VENV)/installed: constraints.txt
	$(DEEPLOG_PYTHON) -m venv $(DEEPLOG_VENV)
	$(DEEPLOG_VENV)/bin/pip install --quiet --no-compile $$(grep '^torch==' constraints.txt) pydeeplog==5.0.0 mv-sdd
	touch $@

bench: peers $(L2L_VENV)/installed $(DEEPLOG_VENV)/installed
	$(RUN).abduction.speed
	$(RUN).rules.speed
	$(RUN).logic.speed $(DEEPLOG_VENV)/bin/python
	$(L2L_VENV)/bin/python -m benchmarks.fewshot.speed
	$(RUN).proofs.speed
	$(RUN).proofs.decoder --cpu-time
	$(RUN).summary
	$(RUN).tables

bench-features: $(VENV)/installed
	$(RUN).features.epochs
	$(RUN).features.commands
	$(RUN).tables

accuracy: $(VENV)/installed
	$(RUN).abduction.accuracy
	$(RUN).rules.accuracy
	$(RUN).logic.accuracy
	$(RUN).fewshot.accuracy 'omniglot/fpn' 'miniimagenet/*' 'miniimagenet_dinov2/*'
	$(RUN).fewshot.accuracy 'miniimagenet_paper/5way*' --trainer.max_epochs=60 --trainer.check_val_every_n_epoch=3
	$(RUN).fewshot.accuracy 'omniglot_paper/5way*' --trainer.max_epochs=20 --trainer.check_val_every_n_epoch=4
	$(RUN).proofs.accuracy '*' --runs runs/proofs
	$(RUN).tables

tables: $(VENV)/installed
	$(RUN).tables
