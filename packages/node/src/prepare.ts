// npm runs this when it installs from git, where no package with the binary exists. It puts the binary
// into this package: the one that ONCELOG_PREBUILT names, or else one that cargo builds.

import { spawnSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { BINARY, OWN_BINARY } from "./child.js";

const clone = join(__dirname, "../../..");
for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) cpSync(join(clone, licence), licence);
cpSync(process.env.ONCELOG_PREBUILT || build(), OWN_BINARY, { dereference: true });

function build(): string {
  const root = join(clone, "target/node");
  // npm runs this twice in a clone, and `--force` lets the second run replace the binary.
  const install = ["install", "--locked", "--force", "--path", "crates/oncelog-cli", "--root", root];
  const { error, status } = spawnSync("cargo", install, { cwd: clone, stdio: "inherit" });
  if (error) console.error(`building oncelog needs cargo (${error.message}): install Rust, or set ONCELOG_PREBUILT`);
  if (status !== 0) process.exit(1);
  return join(root, "bin", BINARY);
}
