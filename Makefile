# Each target installs what it lacks. R packages, Python and Node.js tools and build output go under build/.

BUILD := $(CURDIR)/build
CARGO_TARGET_DIR ?= $(BUILD)/cargo
CONDA_ENV ?= $(BUILD)/conda
MANIFEST := --manifest-path src/rust/Cargo.toml
GENERATED := NAMESPACE R/extendr-wrappers.R man

# One library per version of R. It is expanded late, because R may be installed during the run.
LIBRARY = $(BUILD)/R-$(shell R --version 2>/dev/null | sed -n '1s/[^0-9]*\([0-9]*\.[0-9]*\).*/\1/p')
USER_LIBRARIES := $(R_LIBS)

export R_LIBS = $(LIBRARY)$(if $(USER_LIBRARIES),:$(USER_LIBRARIES))
export CARGO_TARGET_DIR
export SMIDE_PYTHON ?= $(BUILD)/python-bench/bin/python

# $(call run_scripts,FOLDER) runs its scripts, or those in ONLY, with libraries held to one thread.
scripts = $(if $(ONLY),$(ONLY:%=$(1)/%.R),$(filter-out %/common.R,$(wildcard $(1)/*.R)))
run_scripts = for script in $(scripts); do \
	  printf '\#\# %s\n\n' "$$script"; \
	  OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 Rscript "$$script" $(JOBS) || failed=1; \
	done; exit $${failed:-0}

.PHONY: help demo test test-conda lint docs docs-current bench validate check release install clean
.PHONY: toolchain tarball library suggested-packages python-bench python-lint browser typescript
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "%-13s %s\n", $$1, $$2 }'

demo: install ## Analyze a simulated tissue with known truth, and write build/demo.html
	@Rscript tools/demo.R

test: install suggested-packages browser ## Run the Rust and R tests, the help examples and the vignettes
	@Rscript tools/test.R $(ONLY)

# HDF5Array is left out, since Debian's source of it links to Debian's HDF5.
test-conda: ## The same on conda-forge's newest R with Seurat 5 and ggplot2 4; needs micromamba
	@command -v micromamba >/dev/null || { echo "This target needs micromamba on the PATH." >&2; exit 1; }
	cmp -s tools/conda-environment.yml "$(CONDA_ENV)/environment.yml" || \
	  micromamba create --yes --quiet --prefix "$(CONDA_ENV)" --file tools/conda-environment.yml
	@cp tools/conda-environment.yml "$(CONDA_ENV)/environment.yml"
	R_LIBS= CI=true SMIDE_UNAVAILABLE="HDF5Array rhdf5 Chromium" micromamba run --prefix "$(CONDA_ENV)" $(MAKE) test

lint: install suggested-packages packages-lint python-lint typescript ## Run rustfmt, clippy, lintr, tsc and mypy
	cargo fmt $(MANIFEST) --all --check
	cargo clippy $(MANIFEST) --locked --workspace --all-targets -- -D warnings
	Rscript tools/lint.R
	"$(BUILD)/node/node_modules/.bin/tsc" --project tools/tsconfig.json
	"$(BUILD)/python-lint/bin/mypy" --strict --cache-dir "$(BUILD)/mypy" bench/*.py

docs: packages-docs ## Regenerate the Rust wrappers, NAMESPACE and the help pages
	@mkdir -p "$(BUILD)/compiled"
	R CMD INSTALL --preclean --libs-only --no-test-load --library="$(BUILD)/compiled" .
	Rscript tools/document.R

docs-current: ## Fail if `make docs` changes anything
	@rm -rf "$(BUILD)/generated" && mkdir -p "$(BUILD)/generated" && cp -R $(GENERATED) "$(BUILD)/generated"
	@$(MAKE) --no-print-directory docs
	@for file in $(GENERATED); do \
	  diff -ru "$(BUILD)/generated/$${file##*/}" "$$file" || { echo "$$file was out of date."; exit 1; }; \
	done

bench: install suggested-packages packages-bench python-bench ## Run bench/*.R; choose with ONLY=models JOBS="gp threads"
	@$(call run_scripts,bench)

validate: install suggested-packages packages-validate ## Run validation/*.R; choose with ONLY and JOBS
	@$(call run_scripts,validation)

check: tarball ## Run R CMD check --as-cran, without the checks that need the network; add to it with CHECK_FLAGS
	@if command -v apt-get >/dev/null && ! { command -v qpdf && command -v checkbashisms; } >/dev/null; then \
	  sh tools/apt-install.sh qpdf devscripts; fi
	rm -rf "$(BUILD)/check" && mkdir -p "$(BUILD)/check"
	cargo fetch $(MANIFEST) --locked
	cd "$(BUILD)/check" && _R_CHECK_CRAN_INCOMING_REMOTE_=false _R_CHECK_SYSTEM_CLOCK_=false \
	  R CMD check --as-cran --no-manual $(CHECK_FLAGS) "$(BUILD)"/tarball/smiDE_*.tar.gz
	@! grep '^Status:.*WARNING' "$(BUILD)/check/smiDE.Rcheck/00check.log"

release: tarball ## Build a tarball in build/release that holds its crates and installs offline
	sh tools/release.sh "$(BUILD)"/tarball/smiDE_*.tar.gz "$(BUILD)/release"

tarball: suggested-packages
	rm -rf "$(BUILD)/tarball" && mkdir -p "$(BUILD)/tarball"
	sh tools/build-tarball.sh "$(BUILD)/tarball"

install: library ## Install smiDE into the library under build/
	@Rscript tools/install-packages.R
	R CMD INSTALL --preclean --library="$(LIBRARY)" .

clean: ## Remove all that the other targets made
	rm -rf "$(BUILD)" src/*.o src/*.so src/*.dll
	sh cleanup

toolchain:
	@sh tools/install-r.sh
	@Rscript tools/check-versions.R

# The library must exist before R starts, or R leaves it off its path.
library: toolchain
	@mkdir -p "$(LIBRARY)"

suggested-packages: library
	@Rscript tools/install-packages.R Suggests

packages-%: library
	@Rscript tools/install-packages.R Config/Needs/$*

# The tests of the report drive Chromium, and are skipped without it.
browser:
	@if command -v apt-get >/dev/null && ! { command -v chromium && command -v chromedriver; } >/dev/null; then \
	  sh tools/apt-install.sh chromium chromium-driver; fi

# tsc checks the JSDoc types of the report's scripts.
typescript:
	@mkdir -p "$(BUILD)/node" && cp tools/package.json "$(BUILD)/node"
	npm install --prefix "$(BUILD)/node" --engine-strict --no-audit --no-fund

python-bench python-lint: python-%:
	@sh tools/install-python.sh "$(BUILD)/$@" tools/requirements-$*.txt
