# Part of tests/real/run: builds the test kit's packages, and uses each as a user would, in a new
# project outside the checkout and with no cargo on the path.
# shellcheck shell=bash disable=SC2154,SC2030,SC2031

time_packages() {
  [[ -n ${ONCELOG_TEST_BINARY:-} ]] || cargo build --release --locked --package oncelog-cli
  export ONCELOG_BENCH_RUNS=${ONCELOG_BENCH_RUNS:-9}
  printf '%s\n' "| From | Work | Broker | First run | Median of $ONCELOG_BENCH_RUNS |" \
    '|---|---|---|--:|--:|'
  use_packages time release
}

# use_packages ACTION PROFILE: installs each package, and calls ACTION_LANGUAGE in its project.
use_packages() {
  local language languages
  read -ra languages <<<"${ONCELOG_TEST_LANGUAGES:-python node java}"
  root=$PWD
  # Compressing debug symbols would take long.
  strip -o "$scratch/oncelog" "${ONCELOG_TEST_BINARY:-${CARGO_TARGET_DIR:-target}/$2/oncelog}"
  for language in "${languages[@]}"; do
    echo "--> [${SECONDS}s] $language" >&2
    (
      export MAVEN_OPTS="-Dmaven.repo.local=$cache/maven -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
      unset ONCELOG_BIN
      PATH=$(path_without_cargo)
      "$root/packages/build" --binary "$scratch/oncelog" --out "$scratch/clone/target/packages" \
        "$language" >/dev/null
      mkdir -p "$scratch/projects/$language"
      cd "$scratch/projects/$language" || exit
      "new_project_$language" >&2
      # These are the manual's own commands for a built file.
      from_manual "$language" sh | grep CLONE/target/packages | sed "s|CLONE|$scratch/clone|g" >install
      bash -e install &>install.log || fail "cannot install the $language package" install.log
      "$1_$language"
    )
  done
}

path_without_cargo() {
  local directory kept=()
  while read -r -d : directory; do
    [[ -x $directory/cargo ]] || kept+=("$directory")
  done <<<"$PATH:"
  (IFS=: && echo "${kept[*]}")
}

# from_manual PAGE KIND: prints the page's blocks of that kind of code.
from_manual() {
  awk -v start='```'"$2" '/^```/ { inside = $0 == start; next } inside' "$root/docs/$1.md"
}

# ---- Python

new_project_python() {
  python3 -m venv .venv
  PATH=$PWD/.venv/bin:$PATH
  pip install --quiet --disable-pip-version-check --no-compile \
    --requirement "$root/tests/packages/python/requirements.txt"
}

test_python() {
  .venv/bin/oncelog demo | grep 'correct$' >/dev/null || fail "the wheel's command does not run"
  from_manual python python >test_manual.py
  from_manual packages python >test_manual_checker.py
  pytest --quiet
  cp "$root"/tests/packages/python/*.py "$root/benches/packages/bench.py" .
  pytest --quiet --numprocesses 2 test_billing.py test_kit.py

  cached python "$here/python/requirements.txt"
  local config=$here/python/pyproject.toml tool=("$installed/bin/python" -m)
  "${tool[@]}" mypy --config-file "$config" --cache-dir "$cache/mypy-packages" \
    --python-executable .venv/bin/python billing.py bench.py \
    "$root"/packages/python/{src/oncelog,hatch_build.py}
  cd "$root" || exit
  local sources=({packages,tests/packages}/python benches/packages)
  "${tool[@]}" ruff check --no-cache --config "$config" "${sources[@]}"
  "${tool[@]}" ruff format --no-cache --config "$config" --diff "${sources[@]}"
}

time_python() { python -u "$root/benches/packages/bench.py"; }

# ---- Node

new_project_node() {
  cp "$root"/tests/packages/node/package{,-lock}.json .
  npm ci --ignore-scripts --loglevel error --no-audit --no-fund
  export KAFKAJS_NO_PARTITIONER_WARNING=1 npm_config_audit=false
  PATH=$PWD/node_modules/.bin:$PATH
}

test_node() {
  node_modules/.bin/oncelog demo | grep 'correct$' >/dev/null || fail "the package's command does not run"
  from_manual node ts >manual.test.ts
  from_manual packages ts >manual-checker.test.ts
  vitest run
  cp "$root"/tests/packages/node/{*.ts,*.js,tsconfig.json} "$root/benches/packages/bench.ts" .
  tsc
  vitest run billing.test.ts
  node --test --test-reporter spec built/kit.test.js

  cp -R "$root/packages/node" package
  eslint --max-warnings 0
  test_node_from_git
}

# Replaces the built packages with one from git, through the oldest npm that the manual names.
test_node_from_git() {
  local repository=$scratch/repository commit
  mkdir -p "$repository/packages"
  cp -R "$root/packages/node" "$repository/packages"
  cp "$root"/{.gitignore,LICENSE-*} "$repository"
  git -C "$repository" init --quiet
  git -C "$repository" add .
  git -C "$repository" -c user.name=test -c user.email=test@example.com commit --quiet --message Test
  commit=$(git -C "$repository" rev-parse HEAD)
  new_project_node
  [[ ! -e node_modules/.bin/oncelog ]] || fail "the built packages are still installed"
  from_manual packages sh | grep ^npm | sed "s|URL|file://$repository|; s|COMMIT|$commit|" >install
  ONCELOG_PREBUILT=$scratch/oncelog npx --yes --package npm@11.10.0 -- bash -e install &>install.log ||
    fail "cannot install the node package from git" install.log
  node_modules/.bin/oncelog demo | grep 'correct$' >/dev/null || fail "the command from git does not run"
  vitest run manual.test.ts
}

time_node() {
  cp "$root"/tests/packages/node/tsconfig.json "$root/benches/packages/bench.ts" .
  tsc
  node built/bench.js
}

# ---- Java

new_project_java() { mkdir -p manual/src/test/java; }

maven() { mvn --batch-mode --no-transfer-progress "$@"; }

# The manual's example runs on JUnit 5 without Spring, and the rest on JUnit 6 with it.
test_java() {
  from_manual java java >manual/src/test/java/PaymentsTest.java
  from_manual packages java >manual/src/test/java/BillingTest.java
  from_manual java xml >dependency.xml
  sed '/The dependency from the manual/r dependency.xml' "$root/tests/packages/java/manual.xml" >manual/pom.xml
  maven --file manual test
  copy_java_project
  cp -R "$root/packages/java/src/main/java" package
  maven test checkstyle:check
}

time_java() {
  copy_java_project
  maven --quiet test-compile dependency:build-classpath -Dmdep.outputFile=classpath >&2
  java -cp "target/classes:target/test-classes:$(<classpath)" billing.Bench
}

copy_java_project() {
  cp -R "$root"/tests/packages/java/{pom.xml,src} .
  cp "$root/benches/packages/Bench.java" src/test/java/billing
}
