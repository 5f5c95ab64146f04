CARGO ?= cargo

.PHONY: build package peers demo test lint soak fuzz bench

build:
	$(CARGO) build --release --locked --workspace --bins

package: build
	@packaging/build.sh "$${CARGO_TARGET_DIR:-target}/release"

# Installs what is missing of ZooKeeper, Apache Kafka and the clients.
peers:
	@tests/peers/install.sh --for-tests
	@tests/peers/fetch.sh >/dev/null

demo:
	@tests/peers/install.sh
	@tests/peers/fetch.sh drivers-0.8.2.2 drivers-4.4.0 >/dev/null
	$(CARGO) build --locked --workspace --bins --examples
	@"$${CARGO_TARGET_DIR:-target}/debug/examples/demo"

test: peers
	$(CARGO) test --locked --workspace --no-fail-fast

# javac lints the Java drivers as it builds them.
lint: peers
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run tests/peers/*.sh packaging/build.sh packaging/debian/p*
	"$$(tests/peers/fetch.sh python)/bin/ruff" check tests/peers/python
	"$$(tests/peers/fetch.sh python)/bin/ruff" format --check tests/peers/python
	export NODE_PATH="$$(tests/peers/fetch.sh node)/node_modules" && cd tests/peers/node && "$$NODE_PATH/.bin/eslint" . \
		&& cd ../kafkajs && "$$NODE_PATH/.bin/eslint" --config ../node/eslint.config.js .
	cd tests/peers/go && go vet . && test -z "$$(gofmt -l .)"

# Runs that are too long for `make test`. One that fails does not stop the rest, and can be run again by its name.
SOAKS = $(addprefix soak-,simulator faults takeover commits operating gateway others migration road)
SCENARIOS = $(CARGO) test --locked --workspace --test scenarios
.PHONY: $(SOAKS)
$(SOAKS): peers

soak:
	@$(MAKE) --no-print-directory --keep-going --jobs=1 $(SOAKS)

soak-simulator:
	OTTLA_SEEDS=0..100000 $(CARGO) test --release --locked --workspace --test simulator every_seed -- --nocapture
soak-faults:
	OTTLA_FAULTS=210 $(SCENARIOS) faults::random -- --nocapture
soak-takeover:
	OTTLA_RELEASES=all $(SCENARIOS) -- --include-ignored --nocapture takeover::rolling takeover::footprint
soak-commits:
	OTTLA_SOAK=1 $(SCENARIOS) --release endless_commits
soak-operating:
	OTTLA_SOAK=1 $(SCENARIOS) -- --include-ignored operating::
soak-gateway:
	OTTLA_SOAK=1 $(SCENARIOS) -- --include-ignored gateway::clients through_the_gateway_to
soak-others:
	$(SCENARIOS) -- --ignored only_disk_is_full a_copied_idle_offset a_group_with_no_holder all_groups_on_kafka_0_9
soak-migration:
	OTTLA_SOAK=1 $(SCENARIOS) --release -- --nocapture --test-threads=1 \
		migration::releases migration::locks migration::bridge::go_and_kafkajs migration::hold::a_group_rolls
soak-road:
	$(SCENARIOS) whole_road -- --ignored --nocapture

# Needs `cargo install cargo-fuzz`. No parser of ours has unsafe code, so it runs on stable Rust with no sanitizer.
FUZZ_SECONDS ?= 300
fuzz:
	for parser in frames batches codecs offsets segments znodes imports settings; do \
		mkdir -p fuzz/corpus/$$parser && \
		OTTLA_PARSER=$$parser $(CARGO) fuzz run --codegen-units 16 --sanitizer none \
			--features libfuzzer parsers fuzz/corpus/$$parser \
			-- -max_total_time=$(FUZZ_SECONDS) -timeout=30 || exit; \
	done

BENCH_RUNS ?= 3
bench: peers
	rm -rf "$${CARGO_TARGET_DIR:-target}/bench"
	for run in $$(seq $(BENCH_RUNS)); do $(CARGO) bench --locked --workspace --bench versus || exit; done
