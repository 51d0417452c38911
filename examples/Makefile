# Checks a recommender's training job, and does it again when an input changes.
# It reads dense_step.json, from preflight.capture, and tables.csv.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
# A tool that answers no still writes its Job, which must not pass for up to date.
.DELETE_ON_ERROR:

RANKS ?= 16
BATCH ?= 8192
BUDGET ?= 16GiB

report.html: plan.txtpb
	job-report $< --output=$@

plan.txtpb: dense.txtpb tables.csv
	shard-plan $^ --gpu=a100_40gb --batch_size=$(BATCH) --optimizer=rowwise_adagrad --output=$@

dense.txtpb: dense_step.json Makefile
	fsdp-check $< --world_size=$(RANKS) --wrap='layers\.\d+$$' --param_dtype=bfloat16 | \
	  buf-liveness --dim=batch=$(BATCH) --budget=$(BUDGET) --reserve=2GiB --output=$@
